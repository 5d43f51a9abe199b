import Tfe.Functions

/-! # Signs of sums, products and quotients; `max`, `min` and `abs` -/

namespace Tfe

open Lean.Grind

variable {ℝ : Type} [Reals ℝ] {a b c : ℝ}

theorem ne_of_pos (h : 0 < a) : a ≠ 0 := by grind only

theorem nonneg_of_pos (h : 0 < a) : 0 ≤ a := by grind only

theorem add_nonneg (ha : 0 ≤ a) (hb : 0 ≤ b) : 0 ≤ a + b := by grind only

theorem add_pos_of_nonneg_of_pos (ha : 0 ≤ a) (hb : 0 < b) : 0 < a + b := by grind only

theorem add_pos_of_pos_of_nonneg (ha : 0 < a) (hb : 0 ≤ b) : 0 < a + b := by grind only

theorem mul_nonneg (ha : 0 ≤ a) (hb : 0 ≤ b) : 0 ≤ a * b := OrderedRing.mul_nonneg ha hb

theorem mul_pos (ha : 0 < a) (hb : 0 < b) : 0 < a * b := OrderedRing.mul_pos ha hb

theorem mul_ne_zero (ha : a ≠ 0) (hb : b ≠ 0) : a * b ≠ 0 := by grind only

theorem sq_nonneg (a : ℝ) : 0 ≤ a ^ 2 := OrderedRing.sq_nonneg

theorem mul_self_nonneg (a : ℝ) : 0 ≤ a * a := Semiring.pow_two a ▸ sq_nonneg a

theorem inv_nonneg (h : 0 ≤ a) : 0 ≤ a⁻¹ := Field.IsOrdered.inv_nonneg_iff.2 h

theorem inv_pos (h : 0 < a) : 0 < a⁻¹ := Field.IsOrdered.inv_pos_iff.2 h

theorem div_nonneg (ha : 0 ≤ a) (hb : 0 ≤ b) : 0 ≤ a / b :=
  Field.div_eq_mul_inv a b ▸ mul_nonneg ha (inv_nonneg hb)

theorem div_pos (ha : 0 < a) (hb : 0 < b) : 0 < a / b :=
  Field.div_eq_mul_inv a b ▸ mul_pos ha (inv_pos hb)

theorem intCast_nonneg {n : ℤ} (h : 0 ≤ n) : (0 : ℝ) ≤ n := OrderedRing.nonneg_intCast_of_nonneg n h

theorem intCast_pos {n : ℤ} (h : 0 < n) : (0 : ℝ) < n := OrderedRing.pos_intCast_of_pos n h

theorem π_pos : (0 : ℝ) < π := Reals.π_pos

theorem max_def (a b : ℝ) : max a b = if a ≤ b then b else a := rfl

theorem min_def (a b : ℝ) : min a b = if a ≤ b then a else b := rfl

theorem le_max_left (a b : ℝ) : a ≤ max a b := by grind only [max_def]

theorem le_max_right (a b : ℝ) : b ≤ max a b := by grind only [max_def]

theorem max_le (ha : a ≤ c) (hb : b ≤ c) : max a b ≤ c := by grind only [max_def]

theorem max_eq_left (h : b ≤ a) : max a b = a := by grind only [max_def]

theorem max_eq_right (h : a ≤ b) : max a b = b := if_pos h

theorem max_comm (a b : ℝ) : max a b = max b a := by grind only [max_def]

theorem max_assoc (a b c : ℝ) : max (max a b) c = max a (max b c) := by grind only [max_def]

theorem min_le_left (a b : ℝ) : min a b ≤ a := by grind only [min_def]

theorem min_le_right (a b : ℝ) : min a b ≤ b := by grind only [min_def]

theorem le_min (ha : c ≤ a) (hb : c ≤ b) : c ≤ min a b := by grind only [min_def]

theorem min_comm (a b : ℝ) : min a b = min b a := by grind only [min_def]

theorem min_eq_neg_max (a b : ℝ) : min a b = -max (-a) (-b) := by grind only [min_def, max_def]

theorem abs_def (a : ℝ) : abs a = if 0 ≤ a then a else -a := by grind only [abs, max_def]

theorem abs_nonneg (a : ℝ) : 0 ≤ abs a := by grind only [abs_def]

theorem abs_neg (a : ℝ) : abs (-a) = abs a := by grind only [abs_def]

theorem abs_of_nonneg (h : 0 ≤ a) : abs a = a := by grind only [abs_def]

theorem abs_mul_self (a : ℝ) : abs a * abs a = a * a := by grind only [abs_def]

end Tfe
