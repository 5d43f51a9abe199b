import Model.Complete

/-!
# `exp` from zero up, by compound interest

Cut `x` into periods `t`, and multiply the factors `1 + t`. The supremum of all such products is `exp x`.
-/

noncomputable section

namespace Tfe.Model

open Lean.Grind Std Classical

variable {R : Type} [Complete R] {a b c d x y z : R}

theorem product_nonneg (a b : R) (ha : 0 ≤ a := by grind only) (hb : 0 ≤ b := by grind only) : 0 ≤ a * b :=
  OrderedRing.mul_nonneg ha hb

theorem product_le (hac : a ≤ c) (hbd : b ≤ d) (ha : 0 ≤ a) (hb : 0 ≤ b) : a * b ≤ c * d := by
  have := product_nonneg (c - a) d
  have := product_nonneg a (d - b)
  grind only

/-- `Yields x y`: some way of cutting `x` into periods gives the product `y`. -/
inductive Yields : R → R → Prop
  | start : Yields 0 1
  | period {x y : R} (t : R) : Yields x y → 0 ≤ t → Yields (x + t) (y * (1 + t))

namespace Yields

theorem of_eq (h : Yields x y) (hx : x = a := by grind only) (hy : y = b := by grind only) : Yields a b := hx ▸ hy ▸ h

theorem single (h : 0 ≤ x) : Yields x (1 + x) := (start.period x h).of_eq

theorem bounds (h : Yields x y) : 0 ≤ x ∧ 1 ≤ y ∧ y * (1 - x) ≤ 1 := by
  induction h with
  | start => grind
  | @period x y t _ _ _ =>
    have interest := product_nonneg y t
    have := product_nonneg (y * t) (x + t) interest
    grind only

theorem nonneg (h : Yields x y) : 0 ≤ y := by have := h.bounds.2.1; grind only

theorem pos (h : Yields x y) : 0 < y := by have := h.bounds.2.1; grind only

theorem le_two (h : Yields x y) (short : 2 * x ≤ 1) : y ≤ 2 := by
  have := h.bounds
  have := product_nonneg y (1 - 2 * x)
  grind only

theorem append (h : Yields a y) (k : Yields b z) : Yields (a + b) (y * z) := by
  induction k with
  | start => exact h.of_eq
  | period t _ ht ih => exact (ih.period t ht).of_eq

/-- One more cut can only raise the product. -/
theorem cut (h : Yields x y) (ha : 0 ≤ a) (hb : 0 ≤ b) (sum : x = a + b) :
    ∃ u v, Yields a u ∧ Yields b v ∧ y ≤ u * v := by
  induction h generalizing b with
  | start => exact ⟨1, 1, start.of_eq, start.of_eq, by grind⟩
  | @period x y t h ht ih =>
    by_cases within : t ≤ b
    · obtain ⟨u, v, hu, hv, le⟩ := ih (b := b - t) (by grind only) (by grind only)
      have := OrderedRing.mul_le_mul_of_nonneg_right le (show 0 ≤ 1 + t by grind only)
      exact ⟨u, v * (1 + t), hu, (hv.period t ht).of_eq, by grind only⟩
    · clear ih
      refine ⟨y * (1 + (t - b)), 1 + b, (h.period (t - b) (by grind only)).of_eq, single hb, ?_⟩
      have := product_nonneg (y * b) (t - b) (product_nonneg y b h.nonneg)
      grind only

end Yields

theorem induction_by_halves (P : R → Prop) (base : ∀ x, 0 ≤ x → 2 * x ≤ 1 → P x)
    (step : ∀ x, 0 ≤ x → P x → P (x + 1 / 2)) (hx : 0 ≤ x) : P x := byContradiction fun fails => by
  let HoldsUpTo (t : R) := ∀ y, 0 ≤ y → y ≤ t → P y
  have further (t : R) (holds : HoldsUpTo t) : HoldsUpTo (t + 1 / 2) := fun y hy le => by
    by_cases short : 2 * y ≤ 1
    · exact base y hy short
    · rw [show y = y - 1 / 2 + 1 / 2 by grind only]
      exact step _ (by grind only) (holds _ (by grind only) (by grind only))
  obtain ⟨s, upper, least⟩ := Complete.supremum HoldsUpTo (member := 0) (fun y hy _ => base y hy (by grind only)) x
    fun t holds => byContradiction fun _ => fails (holds x hx (by grind only))
  have := least (s - 1 / 2) fun t holds => by have := upper _ (further t holds); grind only
  grind only

theorem yields_bounded (hx : 0 ≤ x) : ∃ bound, ∀ y, Yields x y → y ≤ bound := by
  refine induction_by_halves (fun x => ∃ bound, ∀ y, Yields x y → y ≤ bound) ?_ ?_ hx
  · exact fun _ _ short => ⟨2, fun _ h => h.le_two short⟩
  · refine fun x hx ⟨bound, bounded⟩ => ⟨bound * 2, fun y h => ?_⟩
    obtain ⟨u, v, hu, hv, le⟩ := h.cut (b := 1 / 2) hx (by grind only) rfl
    exact Std.le_trans le (product_le (bounded u hu) (hv.le_two (by grind only)) hu.nonneg hv.nonneg)

def growth (x : R) : R := @epsilon R ⟨0⟩ (IsSupremum (Yields x))

theorem growth_spec (hx : 0 ≤ x) : IsSupremum (Yields x) (growth x) :=
  let ⟨bound, bounded⟩ := yields_bounded hx
  epsilon_spec (Complete.supremum _ (Yields.single hx) bound bounded)

theorem le_growth (h : Yields x y) : y ≤ growth x := (growth_spec h.bounds.1).1 y h

theorem growth_le (hx : 0 ≤ x) : (∀ y, Yields x y → y ≤ b) → growth x ≤ b := (growth_spec hx).2 b

theorem growth_pos (hx : 0 ≤ x) : 0 < growth x := by have := le_growth (Yields.single hx); grind only

theorem growth_mul_le (hx : 0 ≤ x) (hc : 0 < c) (h : ∀ y, Yields x y → y * c ≤ b) : growth x * c ≤ b := by
  simp only [← Field.IsOrdered.le_mul_inv_iff_mul_le _ _ hc] at h ⊢
  exact growth_le hx h

theorem growth_zero : growth (0 : R) = 1 :=
  Std.le_antisymm (growth_le (by grind) fun y h => by have := h.bounds; grind only) (le_growth .start)

theorem growth_add (ha : 0 ≤ a) (hb : 0 ≤ b) : growth (a + b) = growth a * growth b := by
  apply Std.le_antisymm
  · refine growth_le (by grind only) fun y h => ?_
    obtain ⟨u, v, hu, hv, le⟩ := h.cut ha hb rfl
    exact Std.le_trans le (product_le (le_growth hu) (le_growth hv) hu.nonneg hv.nonneg)
  · refine growth_mul_le ha (growth_pos hb) fun y hy => ?_
    rw [CommSemiring.mul_comm]
    exact growth_mul_le hb hy.pos fun z hz => CommSemiring.mul_comm y z ▸ le_growth (hy.append hz)

end Tfe.Model
