import Tfe.Rules.Values

/-! # Loops: trip counts, and closed forms of what they carry -/

namespace Tfe.Rules

variable {ℝ : Type} [Reals ℝ] {place : Place ℝ} {loop : Loop ℝ} {a : Expr ℝ} {i : Index} {v : Val ℝ} {k n : ℤ}
  {slot : Nat}

theorem eval_outer (h : a.eval place i = v) : (Expr.outer a).eval (loop.trip place k) i = v := h

theorem carried_next (loop : Loop ℝ) (place : Place ℝ) (slot : Nat) (i : Index) (h : 0 ≤ k) :
    (Expr.carried slot).eval (loop.trip place (k + 1)) i = (loop.next slot).eval (loop.trip place k) i := by
  rw [Loop.trip, show (k + 1).toNat = k.toNat + 1 by omega]; rfl

theorem invariant (loop : Loop ℝ) (place : Place ℝ) (slot : Nat) (i : Index) (n : ℤ) (f : ℤ → Val ℝ)
    (start : (loop.initial slot).eval place i = f 0)
    (step : ∀ k, 0 ≤ k ∧ k < n → (Expr.carried slot).eval (loop.trip place k) i = f k →
      (loop.next slot).eval (loop.trip place k) i = f (k + 1))
    (k : ℤ) (h : 0 ≤ k ∧ k ≤ n) : (Expr.carried slot).eval (loop.trip place k) i = f k := by
  refine count_induction (P := fun k => k ≤ n → (Expr.carried slot).eval (loop.trip place k) i = f k)
    (fun _ => start) (fun k hk ih _ => ?_) k h.1 h.2
  rw [carried_next _ _ _ _ hk, step k (by omega) (ih (by omega))]

omit [Reals ℝ] in
theorem pointer_as {t} (h : v = .pointer t k) (e : k = n) : v = .pointer t n := e ▸ h

/-- The carried value times `weight` is a plain sum. Online softmax has the weight `exp maximum`. -/
theorem weighted_sum (loop : Loop ℝ) (place : Place ℝ) (slot : Nat) (i : Index) (n : ℤ) (weight term : ℤ → ℝ)
    {first : ℝ} (start : (loop.initial slot).eval place i = .real first) (nonzero : ∀ k, weight k ≠ 0)
    (step : ∀ k, 0 ≤ k ∧ k < n → ∀ x, (Expr.carried slot).eval (loop.trip place k) i = .real (pick (k = 0) first x) →
      ∃ y, (loop.next slot).eval (loop.trip place k) i = .real y ∧
        y * weight (k + 1) = pick (k = 0) first x * weight k + term k)
    (k : ℤ) (h : 0 ≤ k ∧ k ≤ n) :
    (Expr.carried slot).eval (loop.trip place k) i = .real ((first * weight 0 + sum k term) / weight k) := by
  have initially : (first * weight 0 + sum 0 term) / weight 0 = first := by
    have := nonzero 0; rw [sum_zero]; grind only
  refine invariant loop place slot i n (fun k => .real ((first * weight 0 + sum k term) / weight k))
    (by rw [start, initially]) (fun k hk before => ?_) k h
  have same : pick (k = 0) first ((first * weight 0 + sum k term) / weight k)
      = (first * weight 0 + sum k term) / weight k :=
    either (k = 0) (fun e => by rw [pick_yes _ _ e, e, initially]) (pick_no _ _)
  obtain ⟨y, after, e⟩ := step k hk _ (before.trans (congrArg _ same.symm))
  have := nonzero k; have := nonzero (k + 1)
  rw [same] at e
  rw [after, sum_succ _ hk.1]
  exact congrArg _ (by grind only)

/-- The same where the first trip multiplies what it is given by 0, so that may be anything. -/
theorem restarted_sum (loop : Loop ℝ) (place : Place ℝ) (slot : Nat) (i : Index) (n : ℤ) (weight term : ℤ → ℝ)
    {first : ℝ} (start : (loop.initial slot).eval place i = .real first) (nonzero : ∀ k, weight k ≠ 0)
    (step : ∀ k, 0 ≤ k ∧ k < n → ∀ x, (Expr.carried slot).eval (loop.trip place k) i = .real (pick (k = 0) first x) →
      ∃ y, (loop.next slot).eval (loop.trip place k) i = .real y ∧
        y * weight (k + 1) = pick (k = 0) 0 x * weight k + term k)
    (k : ℤ) (h : 0 ≤ k ∧ k ≤ n) :
    (Expr.carried slot).eval (loop.trip place k) i = .real (pick (k = 0) first (sum k term / weight k)) := by
  refine invariant loop place slot i n (fun k => .real (pick (k = 0) first (sum k term / weight k)))
    (by rw [start, pick_yes _ _ rfl]) (fun k hk before => ?_) k h
  obtain ⟨y, after, e⟩ := step k hk _ before
  have same : pick (k = 0) 0 (sum k term / weight k) = sum k term / weight k :=
    either (k = 0) (fun e => by rw [pick_yes _ _ e, e, sum_zero]; grind only) (pick_no _ _)
  have := nonzero k; have := nonzero (k + 1)
  rw [same] at e
  rw [after, pick_no _ _ (by omega), sum_succ _ hk.1]
  exact congrArg _ (by grind only)

theorem plain_sum (loop : Loop ℝ) (place : Place ℝ) (slot : Nat) (i : Index) (n : ℤ) (term : ℤ → ℝ)
    {first : ℝ} (start : (loop.initial slot).eval place i = .real first)
    (step : ∀ k, 0 ≤ k ∧ k < n → ∀ x, (Expr.carried slot).eval (loop.trip place k) i = .real x →
      ∃ y, (loop.next slot).eval (loop.trip place k) i = .real y ∧ y = x + term k)
    (k : ℤ) (h : 0 ≤ k ∧ k ≤ n) : (Expr.carried slot).eval (loop.trip place k) i = .real (first + sum k term) := by
  refine invariant loop place slot i n (fun k => .real (first + sum k term))
    (by rw [start, sum_zero, Lean.Grind.Semiring.add_zero]) (fun k hk before => ?_) k h
  obtain ⟨y, after, e⟩ := step k hk _ before
  rw [after, e, sum_succ _ hk.1, Lean.Grind.Semiring.add_assoc]

def Runs (loop : Loop ℝ) (place : Place ℝ) (n : ℤ) : Prop := 0 ≤ n ∧ loop.trips place = some n.toNat

theorem runs (loop : Loop ℝ) (place : Place ℝ) (n : ℤ) (bounded : 0 ≤ n ∧ n < 4294967296)
    (h : ∀ k, 0 ≤ k ∧ k ≤ n → loop.condition.eval (loop.trip place k) [] = truth (k < n)) : Runs loop place n := by
  have stops (limit trip : Nat) (_ : trip ≤ n) (_ : n < trip + limit) :
      firstStop (fun k => loop.condition.eval (loop.trip place k) []) trip limit = some n.toNat := by
    induction limit generalizing trip with
    | zero => omega
    | succ limit ih =>
      rw [firstStop, h trip (by omega)]
      by_cases more : trip < n
      · rw [yes more]; exact ih _ (by omega) (by omega)
      · rw [no more]; exact congrArg some (by omega)
  exact ⟨bounded.1, stops _ _ (by omega) (by unfold tripLimit; omega)⟩

theorem eval_result (ends : Runs loop place n) (h : a.eval (loop.trip place n) i = v) :
    (loop.result a).eval place i = v := by
  have := ends.2
  simp only [Loop.trips, Loop.trip, Int.toNat_natCast] at this
  simp only [Loop.result, Expr.eval, this]
  exact h

end Tfe.Rules
