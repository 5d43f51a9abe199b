import Model.Field

/-! # That field is complete, so it is the real line -/

namespace Tfe.Model

open Lean.Grind Std

def IsSupremum {R : Type} [LE R] (P : R → Prop) (s : R) : Prop :=
  (∀ x, P x → x ≤ s) ∧ ∀ bound, (∀ x, P x → x ≤ bound) → s ≤ bound

class Complete (R : Type) extends Field R, LE R, LT R, IsLinearOrder R, LawfulOrderLT R, OrderedRing R where
  supremum (P : R → Prop) {member : R} (inhabited : P member) (bound : R) (bounded : ∀ x, P x → x ≤ bound) :
    ∃ s, IsSupremum P s

theorem limit_lt {a b : Cauchy} :
    limit a < limit b ↔ ∃ ε : Rat, 0 < ε ∧ ∃ N, ∀ n, N ≤ n → ε < b.term n + -a.term n :=
  Real.positive_limit (a := b.add a.neg)

theorem ofRat_lt {p q : Rat} (h : p < q) : ofRat p < ofRat q :=
  limit_lt.2 ⟨(q - p) / 2, by grind, 0, by grind [Cauchy.const]⟩

theorem between_rationals : ∀ x : Real, ∃ B : Rat, ofRat (-B) < x ∧ x < ofRat B := Real.ind fun a => by
  obtain ⟨B, _, N, bounded⟩ := a.bounded
  refine ⟨B + 1, limit_lt.2 ⟨1, by decide, N, fun n hn => ?_⟩, limit_lt.2 ⟨1, by decide, N, fun n hn => ?_⟩⟩
  all_goals have := bounded n n hn hn; grind only [Cauchy.const]

theorem archimedean (x : Rat) {step : Rat} (positive : 0 < step) : ∃ N : Nat, x < N * step :=
  ⟨(x / step).floor.toNat + 1,
    (Rat.div_lt_iff positive).1 ((Rat.floor_lt_iff (x := ((x / step).floor.toNat + 1 : Nat))).1 (by omega))⟩

theorem exists_vanishing : ∃ gap : Nat → Rat, (∀ n, 0 < gap n) ∧ ∀ ε, 0 < ε → ∃ N, ∀ n, N ≤ n → gap n < ε := by
  have denominator (n : Nat) : 0 < (n : Rat) + 1 := by have := @Rat.natCast_nonneg n; grind only
  refine ⟨fun n => 1 / (n + 1), fun n => (Rat.lt_div_iff (denominator n)).2 (by grind), fun ε positive => ?_⟩
  obtain ⟨N, enough⟩ := archimedean 1 positive
  refine ⟨N, fun n hn => (Rat.div_lt_iff (denominator n)).2 ?_⟩
  have := Rat.natCast_le_natCast.2 hn
  have := Rat.mul_pos positive (show 0 < (n : Rat) + 1 - N by grind only)
  grind only

variable {P : Real → Prop}

def Above (P : Real → Prop) (q : Rat) : Prop := ∀ x, P x → x ≤ ofRat q

theorem Above.ge {p q : Rat} (hp : Above P p) (hq : ¬Above P q) : q ≤ p :=
  Rat.not_lt.1 fun less => hq fun x hx => Std.le_trans (hp x hx) (Std.le_of_lt (ofRat_lt less))

/-- Stepping down from an upper bound, one comes to a last one. -/
theorem exists_tight_bound {member bound : Real} (inhabited : P member) (bounded : ∀ x, P x → x ≤ bound)
    {step : Rat} (positive : 0 < step) : ∃ q, Above P q ∧ ¬Above P (q - step) := by
  refine Classical.byContradiction fun endless => ?_
  obtain ⟨A, below, -⟩ := between_rationals member
  obtain ⟨B, -, above⟩ := between_rationals bound
  have always (k : Nat) : Above P (B - k * step) := by
    induction k with
    | zero =>
      rw [show B - (0 : Nat) * step = B by grind]
      exact fun x hx => Std.le_trans (bounded x hx) (Std.le_of_lt above)
    | succ k ih =>
      rw [show B - (k + 1 : Nat) * step = B - k * step - step by grind]
      exact Classical.byContradiction fun last => endless ⟨_, ih, last⟩
  obtain ⟨N, far⟩ := archimedean (A + B) positive
  have := (always N).ge (q := -A) fun h => h member inhabited below
  grind only

/-- The supremum is the limit of ever tighter rational bounds. -/
theorem exists_supremum (P : Real → Prop) {member : Real} (inhabited : P member) (bound : Real)
    (bounded : ∀ x, P x → x ≤ bound) : ∃ s, IsSupremum P s := by
  obtain ⟨gap, gap_pos, vanishes⟩ := exists_vanishing
  obtain ⟨q, tight⟩ := Classical.axiomOfChoice fun n => exists_tight_bound inhabited bounded (gap_pos n)
  refine ⟨limit ⟨q, fun ε positive => ?settles⟩, Real.ind fun a ha less => ?upper, Real.ind fun c hc less => ?least⟩
  case settles =>
    obtain ⟨N, small⟩ := vanishes ε positive
    refine ⟨N, fun m n hm hn => ?_⟩
    have := small m hm
    have := small n hn
    have := (tight m).1.ge (tight n).2
    have := (tight n).1.ge (tight m).2
    grind only
  case upper =>
    obtain ⟨ε, positive, N, apart⟩ := limit_lt.1 less
    obtain ⟨M, near⟩ := a.settles (ε / 2) (by grind only)
    refine (tight (N + M)).1 _ ha (limit_lt.2 ⟨ε / 2, by grind only, M, fun n hn => ?_⟩)
    have := apart (N + M) (by omega)
    have := near n (N + M) hn (by omega)
    grind only [Cauchy.const]
  case least =>
    obtain ⟨ε, positive, N, apart⟩ := limit_lt.1 less
    have third : 0 < ε / 3 := by grind only
    obtain ⟨M, near⟩ := c.settles _ third
    obtain ⟨L, small⟩ := vanishes _ third
    refine (tight (N + M + L)).2 fun x hx => Std.le_trans (hc x hx) (Std.le_of_lt ?_)
    refine limit_lt.2 ⟨_, third, M, fun n hn => ?_⟩
    have := small (N + M + L) (by omega)
    have := apart (N + M + L) (by omega)
    have := near n (N + M + L) hn (by omega)
    grind only [Cauchy.const]

noncomputable instance : Complete Real where
  supremum := exists_supremum

end Tfe.Model
