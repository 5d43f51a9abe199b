import Tfe.Rules.Sums

/-! # Steps of a normal form: congruences, and the laws of exp, log and sqrt with their results supplied -/

namespace Tfe.Rules

open Lean.Grind

variable {ℝ : Type} [Reals ℝ] {a b c p q : ℝ} {P : Prop}

open Classical in
noncomputable def pick (P : Prop) (a b : ℝ) : ℝ := if P then a else b

omit [Reals ℝ] in
theorem pick_yes (a b : ℝ) (h : P) : pick P a b = a := if_pos h
omit [Reals ℝ] in
theorem pick_no (a b : ℝ) (h : ¬P) : pick P a b = b := if_neg h

omit [Reals ℝ] in
theorem if_eq_pick (P : Prop) [Decidable P] (a b : ℝ) : (if P then a else b) = pick P a b := by
  by_cases h : P <;> simp only [pick, h, if_true, if_false]

theorem either {Q : Prop} (P : Prop) (yes : P → Q) (no : ¬P → Q) : Q := Classical.byCases yes no

omit [Reals ℝ] in
theorem same (a : ℝ) : a = a := rfl
theorem add_congr (ha : a = p) (hb : b = q) : a + b = p + q := by rw [ha, hb]
theorem sub_congr (ha : a = p) (hb : b = q) : a - b = p - q := by rw [ha, hb]
theorem mul_congr (ha : a = p) (hb : b = q) : a * b = p * q := by rw [ha, hb]
theorem neg_congr (ha : a = p) : -a = -p := by rw [ha]
theorem inv_congr (ha : a = p) : a⁻¹ = p⁻¹ := by rw [ha]
theorem exp_congr (ha : a = p) : exp a = exp p := by rw [ha]
theorem log_congr (ha : a = p) : log a = log p := by rw [ha]
theorem sqrt_congr (ha : a = p) : sqrt a = sqrt p := by rw [ha]
theorem erf_congr (ha : a = p) : erf a = erf p := by rw [ha]
theorem div_congr (ha : a = p) (hb : b = q) : a / b = p / q := by rw [ha, hb]
theorem cast_congr {m n : ℤ} (h : m = n) : (m : ℝ) = (n : ℝ) := by rw [h]
theorem div_as_mul (ha : a = p) (hb : b⁻¹ = q) : a / b = p * q := by rw [Field.div_eq_mul_inv, ha, hb]

theorem add_times (a b c : ℝ) : (a + b) * c = a * c + b * c := by grind only
theorem times_add (a b c : ℝ) : c * (a + b) = c * a + c * b := by grind only
theorem add_over (a b c : ℝ) : (a + b) / c = a / c + b / c := by grind only

theorem cancels (h : a ≠ 0) : a * a⁻¹ = 1 := Field.mul_inv_cancel h
theorem inv_eq (ha : a = p) (h : p * q = 1) : a⁻¹ = q := by grind only
theorem inv_ne_zero (h : a ≠ 0) : a⁻¹ ≠ 0 := by grind only
theorem neg_ne_zero (h : a ≠ 0) : -a ≠ 0 := by grind only
theorem div_ne_zero (ha : a ≠ 0) (hb : b ≠ 0) : a / b ≠ 0 := by grind only

theorem exp_of_add (ha : exp a = p) (hb : exp b = q) : exp (a + b) = p * q := by rw [Reals.exp_add, ha, hb]
theorem exp_of_neg (ha : exp a = p) : exp (-a) = p⁻¹ := by rw [exp_neg, ha]
theorem log_of_scaled (h : a = exp b * c) (hc : 0 < c) : log a = b + log c := by
  rw [h, log_mul (exp_pos _) hc, log_exp]
theorem sqrt_of_scaled (h : a = b * b * c) (hb : 0 ≤ b) (hc : 0 ≤ c) : sqrt a = b * sqrt c := by
  rw [h, sqrt_mul (mul_self_nonneg b) hc, sqrt_eq hb rfl]
theorem sqrt_of_product (h : a = b * c) (hb : 0 ≤ b) (hc : 0 ≤ c) : sqrt a = sqrt b * sqrt c := h ▸ sqrt_mul hb hc

theorem sigmoid_unfold (a : ℝ) : sigmoid a = 1 / (1 + exp (-a)) := rfl
theorem tanh_unfold (a : ℝ) : tanh a = (exp a - exp (-a)) / (exp a + exp (-a)) := rfl
theorem abs_unfold (a : ℝ) : abs a = max a (-a) := rfl
theorem min_eq_left (h : a ≤ b) : min a b = a := by grind only [min_def]
theorem min_eq_right (h : b ≤ a) : min a b = b := by grind only [min_def]

theorem not_le_of_lt (h : b < a) : ¬a ≤ b := by grind only
theorem le_of_not_lt (h : ¬b < a) : a ≤ b := by grind only
theorem pos_of_eq (h : a = p) (hp : 0 < p) : 0 < a := h ▸ hp
theorem nonneg_of_eq (h : a = p) (hp : 0 ≤ p) : 0 ≤ a := h ▸ hp
theorem ne_zero_of_eq (h : a = p) (hp : p ≠ 0) : a ≠ 0 := h ▸ hp
theorem pick_nonneg (P : Prop) (ha : 0 ≤ a) (hb : 0 ≤ b) : 0 ≤ pick P a b := by grind only [pick]
theorem max_pos_left (b : ℝ) (h : 0 < a) : 0 < max a b := by grind only [max_def]
theorem max_pos_right (a : ℝ) (h : 0 < b) : 0 < max a b := by grind only [max_def]

theorem decimal_eq (digits : Nat) (exponent : Nat) :
    (OfScientific.ofScientific digits true exponent : ℝ) = OfNat.ofNat digits / 10 ^ exponent := by
  rw [Semiring.ofNat_eq_natCast digits]; rfl

theorem cast_literal (n : Nat) : ((OfNat.ofNat n : ℤ) : ℝ) = OfNat.ofNat n := Ring.intCast_ofNat n

/-! Facts that let `omega` reason about a product or a remainder of two variables. -/

theorem row_bounds {row rows width maxRows maxWidth : ℤ} (hr : 0 ≤ row ∧ row < rows) (hm : 1 ≤ rows ∧ rows ≤ maxRows)
    (hw : 1 ≤ width ∧ width ≤ maxWidth) :
    0 ≤ row * width ∧ row * width + width ≤ rows * width ∧ rows * width ≤ maxRows * maxWidth := by
  have := Int.mul_le_mul_of_nonneg_right (show row + 1 ≤ rows by omega) (show 0 ≤ width by omega)
  rw [Int.add_mul] at this
  exact ⟨Int.mul_nonneg hr.1 (by omega), by omega, Int.mul_le_mul hm.2 hw.2 (by omega) (by omega)⟩

theorem remainder_bounds (a b : ℤ) :
    a < 0 ∨ b ≤ 0 ∨ (0 ≤ a % b ∧ a % b < b) ∧ (a % b = a ∨ a % b = a - b ∨ 2 * b ≤ a) := by
  by_cases h : a < 0 ∨ b ≤ 0
  · omega
  have := Int.emod_nonneg a (show b ≠ 0 by omega)
  have := Int.emod_lt_of_pos a (show 0 < b by omega)
  have := @Int.emod_eq_of_lt a b
  have := @Int.emod_eq_of_lt (a - b) b
  rw [Int.sub_emod_right] at this
  omega

/-- `omega`, for goals with `True`, `False` or `if` in them. -/
macro "decide_indices" : tactic => `(tactic|
  (try simp only [true_and, and_true, false_and, and_false, true_or, or_true, false_or, or_false, not_true_eq_false,
    not_false_eq_true, iff_true, true_iff, iff_false, false_iff, implies_true, false_implies, true_implies]) <;>
  (intros; first | omega | grind only))

end Tfe.Rules
