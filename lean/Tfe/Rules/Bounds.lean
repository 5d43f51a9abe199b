import Tfe.Rules.Loops

/-! # Bounds on reals, which show on what side of its floor an exponent lies -/

namespace Tfe.Rules

variable {ℝ : Type} [Reals ℝ] {place : Place ℝ} {a : Expr ℝ} {i : Index} {n : ℤ} {x y l u l' u' : ℝ} {P : Prop}

theorem exp_above (floor : ℤ) (N : Prop) (below : N → x < (floor : ℝ)) (above : ¬N → (floor : ℝ) ≤ x) :
    (Unary.expAbove floor).apply (.real x) = .real (pick N 0 (exp x)) := by
  refine congrArg Val.real (either N (fun h => ?_) fun h => ?_)
  · rw [pick_yes _ _ h, if_pos (below h)]
  · rw [pick_no _ _ h, if_neg (by have := above h; grind only)]

theorem exp_above_ext {floor : ℤ} {N : Prop} (h : ¬N → (Unary.expAbove floor).apply (.real x) = .real y) :
    (Unary.expAbove floor).apply (ext N x) = .real (pick N 0 y) :=
  either N (fun n => by rw [ext, if_pos n, pick_yes _ _ n]; rfl) fun n => by rw [ext, if_neg n, pick_no _ _ n, h n]

theorem cast_negative (n : Nat) : ((-OfNat.ofNat n : ℤ) : ℝ) = -OfNat.ofNat n := by
  rw [Lean.Grind.Ring.intCast_neg, cast_literal]

theorem bounds_of_eq (e : x = y) (h : l ≤ y ∧ y ≤ u) : l ≤ x ∧ x ≤ u := e ▸ h

theorem pick_bounds (P : Prop) (yes : P → l ≤ x ∧ x ≤ u) (no : ¬P → l ≤ y ∧ y ≤ u) :
    l ≤ pick P x y ∧ pick P x y ≤ u := by grind only [pick]

theorem mul_bounds (lo hi : ℝ) (hx : l ≤ x ∧ x ≤ u) (hy : l' ≤ y ∧ y ≤ u')
    (corners : (lo ≤ l * l' ∧ l * l' ≤ hi) ∧ (lo ≤ l * u' ∧ l * u' ≤ hi) ∧ (lo ≤ u * l' ∧ u * l' ≤ hi) ∧
      (lo ≤ u * u' ∧ u * u' ≤ hi)) : lo ≤ x * y ∧ x * y ≤ hi := by
  have along (c : ℝ) {l x u : ℝ} (h : l ≤ x ∧ x ≤ u) (hl : lo ≤ l * c ∧ l * c ≤ hi) (hu : lo ≤ u * c ∧ u * c ≤ hi) :
      lo ≤ x * c ∧ x * c ≤ hi := by
    have below : 0 ≤ x - l := by grind only
    have above : 0 ≤ u - x := by grind only
    refine either (0 ≤ c) (fun h => ?_) fun h => ?_
    · have := mul_nonneg below h; have := mul_nonneg above h; grind only
    · have h : 0 ≤ -c := by grind only
      have := mul_nonneg below h; have := mul_nonneg above h; grind only
  have first := along l' hx corners.1 corners.2.2.1
  have last := along u' hx corners.2.1 corners.2.2.2
  rw [Lean.Grind.CommSemiring.mul_comm x] at first last ⊢
  exact along x hy first last

theorem inv_bounds (lo hi : ℝ) (h : l ≤ x ∧ x ≤ u) (ends : 0 < l ∧ 0 ≤ lo ∧ 0 ≤ hi ∧ lo * u ≤ 1 ∧ 1 ≤ hi * l) :
    lo ≤ x⁻¹ ∧ x⁻¹ ≤ hi := by
  have positive : 0 < x := by grind only
  have one := cancels (ne_of_pos positive)
  have := mul_nonneg ends.2.1 (show 0 ≤ u - x by grind only)
  have := mul_nonneg ends.2.2.1 (show 0 ≤ x - l by grind only)
  have below := mul_nonneg (show 0 ≤ 1 - lo * x by grind only) (nonneg_of_pos (inv_pos positive))
  have above := mul_nonneg (show 0 ≤ hi * x - 1 by grind only) (nonneg_of_pos (inv_pos positive))
  rw [show (1 - lo * x) * x⁻¹ = x⁻¹ - lo by grobner] at below
  rw [show (hi * x - 1) * x⁻¹ = hi - x⁻¹ by grobner] at above
  generalize x⁻¹ = y at below above
  constructor <;> grind only

theorem log_two_bounds : (1 : ℝ) / 2 ≤ log 2 ∧ log 2 ≤ (1 : ℝ) := by
  have up := Reals.add_one_le_exp (log (2 : ℝ))
  have down := Reals.add_one_le_exp (-log (2 : ℝ))
  rw [exp_neg] at down
  rw [Reals.exp_log (by grind only)] at up down
  grind only

theorem sum_bounds (count : Nat) (f : ℤ → ℝ) (h : ∀ k : ℤ, 0 ≤ k ∧ k < OfNat.ofNat count → l ≤ f k ∧ f k ≤ u) :
    l * OfNat.ofNat count ≤ sum (OfNat.ofNat count) f ∧ sum (OfNat.ofNat count) f ≤ u * OfNat.ofNat count := by
  have some : (0 : ℤ) ≤ OfNat.ofNat count := Int.natCast_nonneg count
  rw [← cast_literal (ℝ := ℝ), ← sum_const l some, ← sum_const u some]
  generalize (OfNat.ofNat count : ℤ) = n at h
  induction n using sum_induction with
  | empty n hn => simp only [sum_empty _ hn]; grind only
  | step k hk ih =>
    have := ih fun i _ => h i (by omega); have := h k (by omega)
    simp only [sum_succ _ hk]; grind only

/-- A maximum is no more than all its lanes, and no less than one. -/
theorem max_bounds {axis} (f : ℤ → ℝ) (one : ℤ)
    (h : ∀ k, 0 ≤ k ∧ k < n → a.eval place (i.insertIdx axis k) = .real (f k))
    (all : ∀ k, 0 ≤ k ∧ k < n → l' ≤ f k ∧ f k ≤ u) (inside : 0 ≤ one ∧ one < n) (least : l ≤ f one ∧ f one ≤ u') :
    l ≤ number ((Expr.reduce .maxf axis n a).eval place i) ∧
      number ((Expr.reduce .maxf axis n a).eval place i) ≤ u := by
  have upTo (last : Nat) (hl : last < n) : ∃ x, foldUpTo Binary.maxf.apply
      (fun k => a.eval place (i.insertIdx axis k)) last = .real x ∧ x ≤ u ∧ (one ≤ last → l ≤ x) := by
    induction last with
    | zero => exact ⟨_, h 0 (by omega), (all 0 (by omega)).2, fun _ => (by omega : one = 0) ▸ least.1⟩
    | succ k ih =>
      obtain ⟨x, e, below, above⟩ := ih (by omega)
      rw [foldUpTo, e, h _ (by omega)]
      refine ⟨_, maxf, max_le below (all _ (by omega)).2, fun _ => ?_⟩
      have := le_max_left x (f (k + 1)); have := le_max_right x (f (k + 1))
      by_cases now : one = k + 1
      · rw [now] at least; grind only
      · have := above (by omega); grind only
  obtain ⟨x, e, below, above⟩ := upTo (n - 1).toNat (by omega)
  rw [Expr.eval, e]
  exact ⟨above (by omega), below⟩

theorem number_eq {v w : Val ℝ} (e : w = v) (h : v = .real x) : number w = x := by rw [e, h]; rfl

theorem from_first_trip (P : ℤ → Prop) (n : ℤ) (first : P 1) (step : ∀ k, 1 ≤ k ∧ k < n → P k → P (k + 1)) (k : ℤ)
    (h : 1 ≤ k ∧ k ≤ n) : P k := by
  refine count_induction (P := fun k => 1 ≤ k ∧ k ≤ n → P k) (by omega) (fun k _ ih _ => ?_) k (by omega) h
  exact if e : k = 0 then e ▸ first else step k (by omega) (ih (by omega))

end Tfe.Rules
