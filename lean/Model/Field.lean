import Model.Sequences

/-! # The limits of Cauchy sequences form an ordered field -/

noncomputable section

namespace Tfe.Model

open Lean.Grind Std

def Real : Type := Quotient Cauchy.sameLimit

def limit (a : Cauchy) : Real := Quotient.mk _ a

def ofRat (q : Rat) : Real := limit (.const q)

namespace Real

theorem ind {P : Real → Prop} (h : ∀ a, P (limit a)) : ∀ x, P x := Quotient.ind h

theorem termwise {a b : Cauchy} (h : ∀ n, a.term n = b.term n) : limit a = limit b :=
  Quotient.sound (Small.zero (by grind))

def add : Real → Real → Real := Quotient.lift₂ (fun a b => limit (a.add b))
  fun _ _ _ _ h k => Quotient.sound (Small.add h k (by grind [Cauchy.add]))

def mul : Real → Real → Real := Quotient.lift₂ (fun a b => limit (a.mul b))
  fun _ b c _ h k => Quotient.sound ((Small.mul h b.bounded).add (Small.mul k c.bounded) (by grind [Cauchy.mul]))

def neg : Real → Real := Quotient.lift (fun a => limit a.neg)
  fun _ _ h => Quotient.sound (Small.neg h (by grind [Cauchy.neg]))

def npow (x : Real) : Nat → Real
  | 0 => ofRat 1
  | n + 1 => mul (npow x n) x

instance ring : CommRing Real where
  add := add
  mul := mul
  neg := neg
  sub x y := add x (neg y)
  natCast := ⟨fun n => ofRat n⟩
  ofNat n := ⟨ofRat n⟩
  intCast := ⟨fun n => ofRat n⟩
  nsmul := ⟨fun n x => mul (ofRat n) x⟩
  zsmul := ⟨fun n x => mul (ofRat n) x⟩
  npow := ⟨npow⟩
  add_zero := ind fun _ => termwise fun _ => Rat.add_zero _
  add_comm := ind fun _ => ind fun _ => termwise fun _ => Rat.add_comm ..
  add_assoc := ind fun _ => ind fun _ => ind fun _ => termwise fun _ => Rat.add_assoc ..
  mul_assoc := ind fun _ => ind fun _ => ind fun _ => termwise fun _ => Rat.mul_assoc ..
  mul_comm := ind fun _ => ind fun _ => termwise fun _ => Rat.mul_comm ..
  mul_one := ind fun _ => termwise fun _ => Rat.mul_one _
  one_mul := ind fun _ => termwise fun _ => Rat.one_mul _
  left_distrib := ind fun _ => ind fun _ => ind fun _ => termwise fun _ => Rat.mul_add ..
  right_distrib := ind fun _ => ind fun _ => ind fun _ => termwise fun _ => Rat.add_mul ..
  zero_mul := ind fun _ => termwise fun _ => Rat.zero_mul _
  mul_zero := ind fun _ => termwise fun _ => Rat.mul_zero _
  pow_zero _ := rfl
  pow_succ _ _ := rfl
  ofNat_succ n := termwise fun _ => Rat.natCast_add n 1
  neg_add_cancel := ind fun _ => termwise fun _ => Rat.neg_add_cancel _
  sub_eq_add_neg _ _ := rfl
  neg_zsmul i := ind fun a => termwise fun n => Rat.neg_mul i (a.term n)
  intCast_neg _ := rfl

/-! ## Signs -/

def Positive (x : Real) : Prop := ∃ a, limit a = x ∧ a.Positive

variable {x y : Real}

theorem positive_limit {a : Cauchy} : Positive (limit a) ↔ a.Positive := by
  refine ⟨fun ⟨b, same, ε, positive, N, above⟩ => ?_, fun h => ⟨a, rfl, h⟩⟩
  obtain ⟨M, near⟩ := Quotient.exact same (ε / 2) (by grind only)
  refine ⟨ε / 2, by grind only, N + M, fun n _ => ?_⟩
  have := near n n (by omega) (by omega)
  have := above n (by omega)
  grind only

theorem sign_cases : ∀ x : Real, x = 0 ∨ Positive x ∨ Positive (-x) :=
  ind fun a => a.trichotomy.imp Quotient.sound (.imp positive_limit.2 positive_limit.2)

theorem not_positive_zero : ¬Positive 0 := fun h => by
  obtain ⟨ε, _, N, above⟩ := positive_limit.1 h
  have : ε < 0 := above N (by omega)
  grind only

theorem positive_one : Positive 1 :=
  positive_limit.2 ⟨1 / 2, by grind, 0, fun _ _ => show (1 / 2 : Rat) < 1 by grind⟩

theorem Positive.of_eq (h : Positive x) (same : x = y := by grind only) : Positive y := same ▸ h

theorem Positive.add : Positive x → Positive y → Positive (x + y) := by
  rintro ⟨a, rfl, ε, hε, N, aboveA⟩ ⟨b, rfl, δ, hδ, M, aboveB⟩
  refine positive_limit.2 ⟨ε, hε, N + M, fun n _ => ?_⟩
  have := aboveA n (by omega)
  have := aboveB n (by omega)
  grind only [Cauchy.add]

theorem Positive.mul : Positive x → Positive y → Positive (x * y) := by
  rintro ⟨a, rfl, ε, hε, N, aboveA⟩ ⟨b, rfl, δ, hδ, M, aboveB⟩
  refine positive_limit.2 ⟨ε * δ, Rat.mul_pos hε hδ, N + M, fun n _ => ?_⟩
  replace aboveA := aboveA n (by omega)
  replace aboveB := aboveB n (by omega)
  exact (mul_within (by grind only) (by grind only)).2

/-! ## Division -/

theorem Positive.exists_inv : Positive x → ∃ y, x * y = 1 := by
  rintro ⟨a, rfl, positive⟩
  obtain ⟨b, inverse⟩ := positive.exists_inv
  exact ⟨limit b, Quotient.sound inverse⟩

theorem exists_inv (x : Real) : ∃ y, (x = 0 → y = 0) ∧ (x ≠ 0 → x * y = 1) := by
  by_cases zero : x = 0
  · exact ⟨0, by grind⟩
  rcases (sign_cases x).resolve_left zero with h | h <;> obtain ⟨y, _⟩ := h.exists_inv
  · exact ⟨y, by grind⟩
  · exact ⟨-y, by grind⟩

def inv (x : Real) : Real := (exists_inv x).choose

theorem inv_spec (x : Real) : (x = 0 → inv x = 0) ∧ (x ≠ 0 → x * inv x = 1) := (exists_inv x).choose_spec

theorem zero_ne_one : (0 : Real) ≠ 1 := fun h => not_positive_zero (h ▸ positive_one)

theorem inv_inv (x : Real) : x = inv (inv x) := by
  have := inv_spec x
  have := inv_spec (inv x)
  have := zero_ne_one
  by_cases x = 0 <;> by_cases inv x = 0 <;> grind only

def zpow (x : Real) : Int → Real
  | .ofNat n => x ^ n
  | .negSucc n => inv (x ^ (n + 1))

instance : Field Real where
  toCommRing := ring
  inv := inv
  div x y := x * inv y
  zpow := ⟨zpow⟩
  div_eq_mul_inv _ _ := rfl
  zero_ne_one := zero_ne_one
  inv_zero := (inv_spec 0).1 rfl
  mul_inv_cancel := (inv_spec _).2
  zpow_zero _ := rfl
  zpow_succ _ _ := rfl
  zpow_neg x
    | .ofNat 0 => show 1 = inv 1 by have := inv_spec 1; have := zero_ne_one; grind only
    | .ofNat (_ + 1) => rfl
    | .negSucc n => inv_inv (x ^ (n + 1))

/-! ## Order -/

instance : LT Real := ⟨fun x y => Positive (y - x)⟩

instance : LE Real := ⟨fun x y => ¬Positive (x - y)⟩

theorem asymmetry (h : Positive (x - y)) (k : Positive (y - x)) : False := not_positive_zero (h.add k).of_eq

theorem trichotomy (x y : Real) : x = y ∨ Positive (x - y) ∨ Positive (y - x) :=
  (sign_cases (x - y)).imp (by grind only) (.imp id (·.of_eq))

instance : IsLinearOrder Real where
  le_refl _ h := asymmetry h h
  le_trans x y _ hxy hyz hzx := by
    rcases trichotomy x y with rfl | greater | less
    · exact hyz hzx
    · exact hxy greater
    · exact hyz (less.add hzx).of_eq
  le_antisymm x y h k := (trichotomy x y).resolve_right (·.elim h k)
  le_total _ _ := Classical.or_iff_not_imp_left.2 fun h k => h (asymmetry k)

instance : LawfulOrderLT Real :=
  ⟨fun _ _ => ⟨fun h => ⟨asymmetry h, (· h)⟩, fun h => Classical.byContradiction h.2⟩⟩

instance : OrderedRing Real where
  add_le_left_iff {x y} z := show ¬Positive _ ↔ ¬Positive _ by rw [show x + z - (y + z) = x - y by grind only]
  zero_lt_one := positive_one.of_eq
  mul_lt_mul_of_pos_left h k := (Positive.mul h k).of_eq
  mul_lt_mul_of_pos_right h k := (Positive.mul h k).of_eq

end Tfe.Model.Real
