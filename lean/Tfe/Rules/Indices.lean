import Tfe.Reals

/-! # Taking a claim about indices apart, so that what is left to `omega` does not depend on the kernel -/

namespace Tfe.Rules

variable {R : Prop}

theorem decided (P : Prop) [Decidable P] (h : decide P = true) : P := of_decide_eq_true h
theorem impossible (P : Prop) (h : False) : P := h.elim
theorem and_left (P Q : Prop) (h : P ∧ Q) : P := h.1
theorem and_right (P Q : Prop) (h : P ∧ Q) : Q := h.2
theorem or_left (P Q : Prop) (h : P) : P ∨ Q := .inl h
theorem or_right (P Q : Prop) (h : Q) : P ∨ Q := .inr h
theorem or_cases (P Q : Prop) (h : P ∨ Q) (left : P → R) (right : Q → R) : R := h.elim left right
theorem not_both (P Q : Prop) (h : ¬(P ∧ Q)) : ¬P ∨ ¬Q := Classical.not_and_iff_not_or_not.1 h
theorem neither (P Q : Prop) (h : ¬(P ∨ Q)) : ¬P ∧ ¬Q := not_or.1 h
theorem not_not (P : Prop) (h : ¬¬P) : P := Classical.not_not.1 h
theorem not_true (h : ¬True) : False := h trivial
theorem refuted (P : Prop) (h : P → False) : ¬P := h

/-! ## Choices -/

theorem rewritten (claim : ℤ → Prop) {m n : ℤ} (e : m = n) (h : claim n) : claim m := e ▸ h
theorem if_yes (P : Prop) [Decidable P] (a b : ℤ) (h : P) : (if P then a else b) = a := if_pos h
theorem if_no (P : Prop) [Decidable P] (a b : ℤ) (h : ¬P) : (if P then a else b) = b := if_neg h
theorem min_yes (a b : ℤ) (h : a ≤ b) : min a b = a := by omega
theorem min_no (a b : ℤ) (h : b ≤ a) : min a b = b := by omega
theorem max_yes (a b : ℤ) (h : b ≤ a) : max a b = a := by omega
theorem max_no (a b : ℤ) (h : a ≤ b) : max a b = b := by omega

/-! ## Intervals, whose ends the kernel computes -/

structure Between (lo n hi : ℤ) : Prop where
  above : lo ≤ n
  below : n ≤ hi

variable {m n a b c d : ℤ}

theorem between_self (n : ℤ) : Between n n n := ⟨by omega, by omega⟩
theorem between (lo n hi : ℤ) (above : lo ≤ n) (below : n < hi) : Between lo n (hi - 1) := ⟨above, by omega⟩
theorem between_neg (h : Between a n b) : Between (-b) (-n) (-a) := by cases h; constructor <;> omega

theorem between_add (h : Between a m b) (h' : Between c n d) : Between (a + c) (m + n) (b + d) := by
  cases h; cases h'; constructor <;> omega

theorem between_sub (h : Between a m b) (h' : Between c n d) : Between (a - d) (m - n) (b - c) := by
  cases h; cases h'; constructor <;> omega

theorem between_times (c : ℤ) (h : Between a n b) : Between (min (c * a) (c * b)) (c * n) (max (c * a) (c * b)) := by
  have up := @Int.mul_le_mul_of_nonneg_left (c := c)
  have down := @Int.mul_le_mul_of_nonpos_left (a := c)
  have := @up a n; have := @up n b; have := @down n a; have := @down b n
  cases h; constructor <;> omega

theorem le_by_intervals (h : Between a m b) (h' : Between c n d) (apart : decide (b ≤ c) = true) : m ≤ n := by
  have := of_decide_eq_true apart
  cases h; cases h'; omega

theorem lt_by_intervals (h : Between a m b) (h' : Between c n d) (apart : decide (b < c) = true) : m < n := by
  have := of_decide_eq_true apart
  cases h; cases h'; omega

end Tfe.Rules
