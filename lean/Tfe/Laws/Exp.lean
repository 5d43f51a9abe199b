import Tfe.Laws.Order

/-! # `exp`, `log`, `sigmoid`, `tanh` and `erf` -/

namespace Tfe

open Lean.Grind

variable {ℝ : Type} [Reals ℝ] {a b c : ℝ}

export Reals (exp_add add_one_le_exp exp_log erf_neg)

/-- `exp_add`, for a caller that has the sum in another form. -/
theorem exp_split (h : c = a + b) : exp c = exp a * exp b := h ▸ exp_add a b

theorem exp_zero : exp (0 : ℝ) = 1 := by
  have idempotent : exp (0 : ℝ) = exp 0 * exp 0 := exp_split (by grind only)
  have : exp (0 : ℝ) ≠ 0 := by have := add_one_le_exp (0 : ℝ); grind only
  grind only

theorem exp_mul_exp_neg (a : ℝ) : exp a * exp (-a) = 1 := by
  rw [← exp_split (c := 0) (by grind only), exp_zero]

theorem exp_ne_zero (a : ℝ) : exp a ≠ 0 := by have := exp_mul_exp_neg a; grind only

theorem exp_pos (a : ℝ) : 0 < exp a := by
  rw [exp_split (a := a / 2) (b := a / 2) (by grind only), ← Semiring.pow_two]
  exact OrderedRing.sq_pos (exp_ne_zero _)

theorem exp_neg (a : ℝ) : exp (-a) = (exp a)⁻¹ := by have := exp_mul_exp_neg a; grind only

theorem exp_sub (a b : ℝ) : exp (a - b) = exp a * (exp b)⁻¹ := by
  rw [Ring.sub_eq_add_neg, exp_add, exp_neg]

theorem exp_lt_exp (h : a < b) : exp a < exp b := by
  have grows : 1 < exp (b - a) := by have := add_one_le_exp (b - a); grind only
  have := OrderedRing.mul_lt_mul_of_pos_left grows (exp_pos a)
  rwa [Semiring.mul_one, ← exp_split (c := b) (by grind only)] at this

theorem exp_injective (h : exp a = exp b) : a = b := by
  have := @exp_lt_exp ℝ _ a b
  have := @exp_lt_exp ℝ _ b a
  grind only

theorem log_exp (a : ℝ) : log (exp a) = a := exp_injective (exp_log (exp_pos a))

theorem log_one : log (1 : ℝ) = 0 := exp_zero (ℝ := ℝ) ▸ log_exp 0

theorem log_mul (ha : 0 < a) (hb : 0 < b) : log (a * b) = log a + log b :=
  exp_injective (by rw [exp_add, exp_log ha, exp_log hb, exp_log (mul_pos ha hb)])

theorem log_inv (h : 0 < a) : log a⁻¹ = -log a :=
  exp_injective (by rw [exp_neg, exp_log h, exp_log (inv_pos h)])

theorem log_div (ha : 0 < a) (hb : 0 < b) : log (a / b) = log a - log b := by
  rw [Field.div_eq_mul_inv, log_mul ha (inv_pos hb), log_inv hb, Ring.sub_eq_add_neg]

theorem log_pos (h : 1 < a) : 0 < log a := by
  have := exp_log (a := a) (by grind only)
  have := @exp_lt_exp ℝ _ (log a) 0
  have := exp_zero (ℝ := ℝ)
  grind only

theorem log_two_pos : (0 : ℝ) < log 2 := log_pos (by grind only)

theorem one_add_exp_pos (a : ℝ) : 0 < 1 + exp a := by have := exp_pos a; grind only

theorem sigmoid_pos (a : ℝ) : 0 < sigmoid a := div_pos OrderedRing.zero_lt_one (one_add_exp_pos _)

theorem sigmoid_eq (a : ℝ) : sigmoid a = exp a / (1 + exp a) := by
  have := ne_of_pos (one_add_exp_pos a)
  have := ne_of_pos (one_add_exp_pos (-a))
  have := exp_mul_exp_neg a
  grind only [sigmoid]

theorem sigmoid_neg (a : ℝ) : sigmoid (-a) = 1 - sigmoid a := by
  have := ne_of_pos (one_add_exp_pos (-a))
  rw [sigmoid_eq (-a), sigmoid]
  grind only

theorem exp_add_exp_pos (a b : ℝ) : 0 < exp a + exp b :=
  add_pos_of_pos_of_nonneg (exp_pos a) (nonneg_of_pos (exp_pos b))

theorem tanh_eq (a : ℝ) : tanh a = (exp (2 * a) - 1) / (exp (2 * a) + 1) := by
  have := ne_of_pos (exp_add_exp_pos a (-a))
  have : exp (2 * a) + 1 ≠ 0 := by have := exp_pos (2 * a); grind only
  have : exp (2 * a) = exp a * exp a := exp_split (by grind only)
  have := exp_mul_exp_neg a
  grind only [tanh]

theorem tanh_eq_sigmoid (a : ℝ) : tanh a = 2 * sigmoid (2 * a) - 1 := by
  have := ne_of_pos (one_add_exp_pos (2 * a))
  rw [tanh_eq, sigmoid_eq]
  generalize exp (2 * a) = e at *
  grind only

theorem tanh_neg (a : ℝ) : tanh (-a) = -tanh a := by
  rw [tanh_eq_sigmoid, tanh_eq_sigmoid, show 2 * -a = -(2 * a) by grind only, sigmoid_neg]
  grind only

theorem erf_zero : erf (0 : ℝ) = 0 := by
  have odd := erf_neg (0 : ℝ)
  rw [show (-0 : ℝ) = 0 by grind only] at odd
  grind only

end Tfe
