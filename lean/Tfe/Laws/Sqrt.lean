import Tfe.Laws.Order

/-! # `sqrt` -/

namespace Tfe

open Lean.Grind

variable {ℝ : Type} [Reals ℝ] {a b : ℝ}

export Reals (sqrt_nonneg sqrt_mul_self)

theorem sqrt_pos (h : 0 < a) : 0 < sqrt a := by
  have : sqrt a ≠ 0 := by have := sqrt_mul_self (nonneg_of_pos h); have := ne_of_pos h; grind only
  have := sqrt_nonneg (nonneg_of_pos h)
  grind only

/-- A number has one root that is not negative. -/
theorem sqrt_eq (hb : 0 ≤ b) (square : a = b * b) : sqrt a = b := by
  have ha : 0 ≤ a := square ▸ mul_self_nonneg b
  have factored : (sqrt a - b) * (sqrt a + b) = 0 := by have := sqrt_mul_self ha; grind only
  have := sqrt_nonneg ha
  clear square
  rcases Field.of_mul_eq_zero factored with h | h <;> clear factored <;> grind only

theorem sqrt_one : sqrt (1 : ℝ) = 1 := sqrt_eq (by grind only) (by grind only)

theorem sqrt_mul (ha : 0 ≤ a) (hb : 0 ≤ b) : sqrt (a * b) = sqrt a * sqrt b :=
  sqrt_eq (mul_nonneg (sqrt_nonneg ha) (sqrt_nonneg hb)) <| by
    have := sqrt_mul_self ha
    have := sqrt_mul_self hb
    grind only

theorem sqrt_inv (h : 0 ≤ a) : sqrt a⁻¹ = (sqrt a)⁻¹ :=
  sqrt_eq (inv_nonneg (sqrt_nonneg h)) (by rw [← Field.inv_mul, sqrt_mul_self h])

theorem sqrt_div (ha : 0 ≤ a) (hb : 0 ≤ b) : sqrt (a / b) = sqrt a / sqrt b := by
  rw [Field.div_eq_mul_inv, Field.div_eq_mul_inv, sqrt_mul ha (inv_nonneg hb), sqrt_inv hb]

theorem sqrt_mul_self_eq_abs (a : ℝ) : sqrt (a * a) = abs a := sqrt_eq (abs_nonneg a) (abs_mul_self a).symm

end Tfe
