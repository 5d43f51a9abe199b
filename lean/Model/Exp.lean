import Model.Growth

/-! # `exp`, `log` and `sqrt` on a complete ordered field -/

noncomputable section

namespace Tfe.Model

open Lean.Grind Std Classical Field.IsOrdered

variable {R : Type} [Complete R] {a b x : R}

def positivePart (x : R) : R := if 0 ≤ x then x else 0

theorem parts (x : R) : 0 ≤ positivePart x ∧ 0 ≤ positivePart (-x) ∧ x = positivePart x - positivePart (-x) := by
  grind [positivePart]

def exp (x : R) : R := growth (positivePart x) * (growth (positivePart (-x)))⁻¹

theorem exp_eq (ha : 0 ≤ a) (hb : 0 ≤ b) (difference : x = a - b) : exp x = growth a * (growth b)⁻¹ := by
  obtain ⟨up, down, _⟩ := parts x
  have crossed := growth_add up hb
  rw [show positivePart x + b = a + positivePart (-x) by grind only, growth_add ha down] at crossed
  have : growth b ≠ 0 := by have := growth_pos hb; grind only
  have : growth (positivePart (-x)) ≠ 0 := by have := growth_pos down; grind only
  unfold exp
  grind only

theorem exp_add (a b : R) : exp (a + b) = exp a * exp b := by
  obtain ⟨upA, downA, _⟩ := parts a
  obtain ⟨upB, downB, _⟩ := parts b
  rw [exp_eq (a := positivePart a + positivePart b) (b := positivePart (-a) + positivePart (-b))
    (by grind only) (by grind only) (by grind only)]
  rw [growth_add upA upB, growth_add downA downB, Field.inv_mul, exp, exp]
  generalize (growth (positivePart (-a)))⁻¹ = u, (growth (positivePart (-b)))⁻¹ = v
  grind only

theorem exp_pos (x : R) : 0 < exp x :=
  OrderedRing.mul_pos (growth_pos (parts x).1) (inv_pos_iff.2 (growth_pos (parts x).2.1))

theorem add_one_le_exp (x : R) : x + 1 ≤ exp x := by
  by_cases up : 0 ≤ x
  · rw [exp_eq (b := 0) up (by grind) (by grind only), growth_zero, Field.inv_one]
    have := le_growth (Yields.single up)
    grind only
  by_cases near : 0 < x + 1
  · have down : 0 ≤ -x := by grind only
    rw [exp_eq (a := 0) (by grind) down (by grind only), growth_zero, le_mul_inv_iff_mul_le _ _ (growth_pos down),
      CommSemiring.mul_comm]
    exact growth_mul_le down near fun y h => by have := h.bounds; grind only
  · have := exp_pos x
    grind only

theorem above_tangent (x y : R) : exp x * (y - x + 1) ≤ exp y := by
  have := OrderedRing.mul_le_mul_of_nonneg_left (add_one_le_exp (y - x)) (Std.le_of_lt (exp_pos x))
  rwa [← exp_add, show x + (y - x) = y by grind only] at this

/-- From anywhere, a step of Newton's method for `a * exp (-s) = 1` lands at or below the logarithm. -/
theorem newton_step (ha : 0 < a) (s : R) : exp (s + 1 - exp s * a⁻¹) ≤ a := by
  have tangent := above_tangent (s + 1 - exp s * a⁻¹) s
  generalize exp (s + 1 - _) = w at *
  rw [show w * (s - (s + 1 - exp s * a⁻¹) + 1) = exp s * (w * a⁻¹) by grind only] at tangent
  have ratio : w * a⁻¹ ≤ 1 := (mul_le_mul_iff_of_pos_left (exp_pos s)).1 (by rwa [Semiring.mul_one])
  exact Std.not_lt.1 fun less => Std.not_lt.2 ratio ((lt_mul_inv_iff_mul_lt _ _ ha).2 (by rwa [Semiring.one_mul]))

theorem exists_log (ha : 0 < a) : ∃ s, exp s = a := by
  obtain ⟨s, upper, least⟩ := Complete.supremum (fun x => exp x ≤ a) (newton_step ha 0) a
    fun x _ => by have := add_one_le_exp x; grind only
  refine ⟨s, Std.le_antisymm ?_ ?_⟩
  · have bound := least (s - 1 + a * (exp s)⁻¹) fun x hx => by
      have := (le_mul_inv_iff_mul_le (x - s + 1) a (exp_pos s)).2
        (CommSemiring.mul_comm (exp s) _ ▸ Std.le_trans (above_tangent s x) hx)
      generalize a * _ = ratio at *
      grind only
    rw [← Semiring.one_mul (exp s), ← le_mul_inv_iff_mul_le _ _ (exp_pos s)]
    generalize a * _ = ratio at *
    grind only
  · have bound := upper _ (newton_step ha s)
    rw [← Semiring.one_mul a, ← le_mul_inv_iff_mul_le _ _ ha]
    generalize exp s * _ = ratio at *
    grind only

def log (a : R) : R := @epsilon R ⟨0⟩ (exp · = a)

theorem exp_log (ha : 0 < a) : exp (log a) = a := epsilon_spec (exists_log ha)

def sqrt (a : R) : R := if 0 < a then exp (log a / 2) else 0

theorem sqrt_nonneg (a : R) : 0 ≤ sqrt a := by have := exp_pos (log a / 2); grind only [sqrt]

theorem sqrt_mul_self (ha : 0 ≤ a) : sqrt a * sqrt a = a := by
  unfold sqrt
  split
  next positive => rw [← exp_add, show log a / 2 + log a / 2 = log a by grind only, exp_log positive]
  next => grind only

end Tfe.Model
