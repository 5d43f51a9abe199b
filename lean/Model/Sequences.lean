/-! # Cauchy sequences of rationals -/

namespace Tfe.Model

/-- `u m n` tends to zero as both indices grow. With two indices, one notion serves for limits and for Cauchy's test. -/
def Small (u : Nat → Nat → Rat) : Prop :=
  ∀ ε : Rat, 0 < ε → ∃ N, ∀ m n, N ≤ m → N ≤ n → -ε < u m n ∧ u m n < ε

def Bounded (u : Nat → Nat → Rat) : Prop :=
  ∃ B : Rat, 0 < B ∧ ∃ N, ∀ m n, N ≤ m → N ≤ n → -B < u m n ∧ u m n < B

variable {u v w : Nat → Nat → Rat}

theorem Small.zero (zero : ∀ m n, u m n = 0) : Small u :=
  fun ε _ => ⟨0, fun m n _ _ => by have := zero m n; grind only⟩

theorem Small.neg (hu : Small u) (opposite : ∀ m n, v m n = -u m n) : Small v := fun ε positive =>
  let ⟨N, near⟩ := hu ε positive
  ⟨N, fun m n hm hn => by have := near m n hm hn; have := opposite m n; grind only⟩

theorem Small.add (hu : Small u) (hv : Small v) (sum : ∀ m n, w m n = u m n + v m n) : Small w := by
  intro ε positive
  obtain ⟨M, nearU⟩ := hu (ε / 2) (by grind only)
  obtain ⟨N, nearV⟩ := hv (ε / 2) (by grind only)
  refine ⟨M + N, fun m n _ _ => ?_⟩
  have := nearU m n (by omega) (by omega)
  have := nearV m n (by omega) (by omega)
  have := sum m n
  grind only

theorem mul_within {a b x y : Rat} (ha : -x < a ∧ a < x) (hb : -y < b ∧ b < y) :
    -(x * y) < a * b ∧ a * b < x * y := by
  have := @Rat.mul_pos (x - a) (y - b) (by grind only) (by grind only)
  have := @Rat.mul_pos (x + a) (y + b) (by grind only) (by grind only)
  have := @Rat.mul_pos (x - a) (y + b) (by grind only) (by grind only)
  have := @Rat.mul_pos (x + a) (y - b) (by grind only) (by grind only)
  grind only

theorem Small.mul (hu : Small u) (hv : Bounded v) : Small fun m n => u m n * v m n := by
  intro ε positive
  obtain ⟨B, hB, M, bounded⟩ := hv
  obtain ⟨N, near⟩ := hu (ε * B⁻¹) (Rat.mul_pos positive (Rat.inv_pos.2 hB))
  refine ⟨M + N, fun m n _ _ => ?_⟩
  have product := mul_within (near m n (by omega) (by omega)) (bounded m n (by omega) (by omega))
  rwa [Rat.mul_assoc, Rat.inv_mul_cancel _ (by grind only), Rat.mul_one] at product

theorem Bounded.swap : Bounded u → Bounded fun m n => u n m :=
  fun ⟨B, positive, N, bounded⟩ => ⟨B, positive, N, fun m n hm hn => bounded n m hn hm⟩

structure Cauchy where
  term : Nat → Rat
  settles : Small fun m n => term m - term n

namespace Cauchy

theorem bounded (a : Cauchy) : Bounded fun m _ => a.term m := by
  obtain ⟨N, near⟩ := a.settles 1 (by decide)
  refine ⟨(if 0 ≤ a.term N then a.term N else -a.term N) + 1, by grind, N, fun m _ hm _ => ?_⟩
  have := near m N hm (by omega)
  grind only

def const (q : Rat) : Cauchy := ⟨fun _ => q, .zero (by grind)⟩

def add (a b : Cauchy) : Cauchy := ⟨fun n => a.term n + b.term n, a.settles.add b.settles (by grind)⟩

def neg (a : Cauchy) : Cauchy := ⟨fun n => -a.term n, a.settles.neg (by grind)⟩

def mul (a b : Cauchy) : Cauchy :=
  ⟨fun n => a.term n * b.term n, (a.settles.mul b.bounded).add (b.settles.mul a.bounded.swap) (by grind)⟩

instance sameLimit : Setoid Cauchy where
  r a b := Small fun m _ => a.term m - b.term m
  iseqv := ⟨fun _ => .zero (by grind), fun h => h.neg (by grind), fun h k => h.add k (by grind)⟩

/-- In the end it stays above some positive number. -/
def Positive (a : Cauchy) : Prop := ∃ ε : Rat, 0 < ε ∧ ∃ N, ∀ n, N ≤ n → ε < a.term n

theorem trichotomy (a : Cauchy) : a ≈ const 0 ∨ a.Positive ∨ a.neg.Positive := by
  refine Classical.or_iff_not_imp_right.2 fun neither ε positive => ?_
  obtain ⟨N, near⟩ := a.settles (ε / 2) (by grind only)
  refine ⟨N, fun m _ hm _ => ?_⟩
  show -ε < a.term m - 0 ∧ a.term m - 0 < ε
  constructor <;> refine Classical.byContradiction fun far => neither ?_
  · exact .inr ⟨ε / 2, by grind only, N, fun n hn => by have := near m n hm hn; grind only [neg]⟩
  · exact .inl ⟨ε / 2, by grind only, N, fun n hn => by have := near m n hm hn; grind only⟩

theorem Positive.bounded_inv {a : Cauchy} : a.Positive → Bounded fun m _ => (a.term m)⁻¹ := by
  rintro ⟨ε, positive, N, above⟩
  refine ⟨ε⁻¹, Rat.inv_pos.2 positive, N, fun m _ hm _ => ?_⟩
  replace above := above m hm
  have inverse_pos := (@Rat.inv_pos (a.term m)).2 (by grind only)
  have gap := Rat.mul_pos (Rat.mul_pos (Rat.inv_pos.2 positive) inverse_pos) (show 0 < a.term m - ε by grind only)
  have : ε ≠ 0 := by grind only
  have : a.term m ≠ 0 := by grind only
  rw [show ε⁻¹ * (a.term m)⁻¹ * (a.term m - ε) = ε⁻¹ - (a.term m)⁻¹ by grind only] at gap
  grind only

theorem Positive.exists_inv {a : Cauchy} (h : a.Positive) : ∃ b, a.mul b ≈ const 1 := by
  have ⟨_, _, N, above⟩ := h
  have nonzero (n : Nat) (hn : N ≤ n) : a.term n ≠ 0 := by have := above n hn; grind only
  refine ⟨⟨fun n => (a.term n)⁻¹, fun ε positive => ?_⟩, fun ε positive => ⟨N, fun m _ hm _ => ?_⟩⟩
  · obtain ⟨M, near⟩ := (a.settles.mul h.bounded_inv).mul h.bounded_inv.swap ε positive
    refine ⟨N + M, fun m n _ _ => ?_⟩
    have difference : (a.term m - a.term n) * (a.term m)⁻¹ * (a.term n)⁻¹ = (a.term n)⁻¹ - (a.term m)⁻¹ := by
      have := nonzero m (by omega)
      have := nonzero n (by omega)
      clear near
      grind only
    replace near := near m n (by omega) (by omega)
    simp only [difference] at near ⊢
    clear difference
    grind only
  · show -ε < a.term m * (a.term m)⁻¹ - 1 ∧ a.term m * (a.term m)⁻¹ - 1 < ε
    rw [Rat.mul_inv_cancel _ (nonzero m hm)]
    grind only

end Tfe.Model.Cauchy
