import Tfe.BigOperators
import Tfe.Laws

/-! # Re-indexing sums -/

namespace Tfe.Rules

open Lean.Grind

variable {ℝ : Type} [Reals ℝ] {n : ℤ} {f g : ℤ → ℝ}

theorem mem_indices {i : ℤ} : i ∈ indices n ↔ 0 ≤ i ∧ i < n := by
  simp only [indices, List.mem_map, List.mem_range, Int.ofNat_eq_natCast]
  exact ⟨by omega, fun _ => ⟨i.toNat, by omega, by omega⟩⟩

theorem count_induction {P : ℤ → Prop} (zero : P 0) (step : ∀ k, 0 ≤ k → P k → P (k + 1)) (n : ℤ) (h : 0 ≤ n) :
    P n := by
  obtain ⟨n, rfl⟩ := Int.eq_ofNat_of_zero_le h
  induction n with
  | zero => exact zero
  | succ n ih => exact step n (by omega) (ih (by omega))

theorem sum_empty (f : ℤ → ℝ) (h : n ≤ 0) : sum n f = 0 := by
  simp [sum, indices, Int.toNat_of_nonpos h]

theorem sum_succ (f : ℤ → ℝ) (h : 0 ≤ n) : sum (n + 1) f = sum n f + f n := by
  obtain ⟨n, rfl⟩ := Int.eq_ofNat_of_zero_le h
  have append (a : List ℝ) (x : ℝ) : (a ++ [x]).sum = a.sum + x := by
    induction a <;> simp only [List.nil_append, List.cons_append, List.sum_cons, List.sum_nil] <;> grind only
  simp [sum, indices, List.range_succ, append]

theorem sum_induction {P : ℤ → Prop} (empty : ∀ n, n ≤ 0 → P n) (step : ∀ k, 0 ≤ k → P k → P (k + 1)) (n : ℤ) : P n :=
  if h : 0 ≤ n then count_induction (empty 0 (by omega)) step n h else empty n (by omega)

theorem sum_congr (h : ∀ i, 0 ≤ i ∧ i < n → f i = g i) : sum n f = sum n g :=
  congrArg List.sum (List.map_congr_left fun i hi => h i (mem_indices.1 hi))

theorem sum_count (f : ℤ → ℝ) {m : ℤ} (h : n = m) : sum n f = sum m f := h ▸ rfl

theorem sum_last (f : ℤ → ℝ) (m : ℤ) (h : 0 ≤ m ∧ n = m + 1) : sum n f = sum m f + f m := h.2 ▸ sum_succ f h.1

theorem sum_add (n : ℤ) (f g : ℤ → ℝ) : (∑ i < n, f i + g i) = sum n f + sum n g := by
  induction n using sum_induction with
  | empty n h => simp only [sum_empty _ h]; grind only
  | step k h ih => simp only [sum_succ _ h]; grind only

theorem sum_mul (n : ℤ) (f : ℤ → ℝ) (c : ℝ) : sum n f * c = ∑ i < n, f i * c := by
  induction n using sum_induction with
  | empty n h => simp only [sum_empty _ h]; grind only
  | step k h ih => simp only [sum_succ _ h]; grind only

theorem mul_sum (n : ℤ) (f : ℤ → ℝ) (c : ℝ) : c * sum n f = ∑ i < n, c * f i := by
  simp only [CommSemiring.mul_comm c, sum_mul]

theorem sum_div (n : ℤ) (f : ℤ → ℝ) (c : ℝ) : sum n f / c = ∑ i < n, f i / c := by
  simp only [Field.div_eq_mul_inv, sum_mul]

theorem sum_const (c : ℝ) (h : 0 ≤ n) : (∑ _i < n, c) = c * (n : ℝ) := by
  refine count_induction (P := fun n => (∑ _i < n, c) = c * (n : ℝ)) ?_ (fun k h ih => ?_) n h
  · simp only [sum_zero, Ring.intCast_zero, Semiring.mul_zero]
  · simp only [sum_succ _ h, Ring.intCast_add, Ring.intCast_one]; grind only

theorem sum_zeros (h : ∀ i, 0 ≤ i ∧ i < n → f i = 0) : sum n f = 0 := by
  rw [sum_congr h]
  by_cases h : 0 ≤ n
  · rw [sum_const _ h, Semiring.zero_mul]
  · exact sum_empty _ (by omega)

theorem sum_append (f : ℤ → ℝ) {a b : ℤ} (ha : 0 ≤ a) (hb : 0 ≤ b) :
    sum (a + b) f = sum a f + ∑ i < b, f (a + i) := by
  refine count_induction (P := fun b => sum (a + b) f = sum a f + ∑ i < b, f (a + i)) ?_ (fun k h ih => ?_) b hb
  · simp only [sum_zero, Semiring.add_zero]
  · rw [← Int.add_assoc, sum_succ _ (by omega), sum_succ _ h, ih, Semiring.add_assoc]

theorem sum_swap (a b : ℤ) (f : ℤ → ℤ → ℝ) : (∑ i < a, ∑ j < b, f i j) = ∑ j < b, ∑ i < a, f i j := by
  induction a using sum_induction with
  | empty n h => rw [sum_empty _ h, sum_zeros fun _ _ => sum_empty _ h]
  | step k h ih => simp only [sum_succ _ h, sum_add, ih]

theorem sum_reverse (n : ℤ) (f : ℤ → ℝ) : sum n f = ∑ i < n, f (n - 1 - i) := by
  induction n using sum_induction with
  | empty n h => simp only [sum_empty _ h]
  | step k h ih =>
    rw [sum_succ _ h, ih, Int.add_comm k 1, sum_append _ (by omega) h, Semiring.add_comm]
    congr 1
    · rw [sum_last (n := 1) _ 0 (by omega), sum_zero, show 1 + k - 1 - 0 = k by omega]; grind only
    · exact sum_congr fun i _ => congrArg f (by omega)

/-- Chunks of `b` lanes as one sum. -/
theorem sum_flatten (a b total : ℤ) (f : ℤ → ℤ → ℝ) (h : 0 ≤ a ∧ 0 < b ∧ total = a * b) :
    (∑ i < a, ∑ j < b, f i j) = ∑ k < total, f (k / b) (k % b) := by
  obtain ⟨ha, hb, rfl⟩ := h
  refine count_induction (P := fun a => (∑ i < a, ∑ j < b, f i j) = ∑ k < a * b, f (k / b) (k % b))
    (by simp only [Int.zero_mul, sum_zero]) (fun k h ih => ?_) a ha
  rw [sum_succ _ h, ih, Int.add_mul, Int.one_mul, sum_append _ (Int.mul_nonneg h (by omega)) (by omega)]
  refine congrArg _ (sum_congr fun j hj => ?_)
  rw [Int.add_comm, Int.add_mul_ediv_right _ _ (by omega), Int.add_mul_emod_self_right,
    Int.ediv_eq_zero_of_lt hj.1 hj.2, Int.emod_eq_of_lt hj.1 hj.2, Int.zero_add]

/-- The sum over `lo, …, hi - 1`. Sums are compared in this form, in which joining two ranges is algebra. -/
def span (lo hi : ℤ) (f : ℤ → ℝ) : ℝ := sum hi f - sum lo f

variable {lo hi : ℤ}

theorem span_eq (f : ℤ → ℝ) (h : 0 ≤ lo ∧ lo ≤ hi) : span lo hi f = ∑ i < hi - lo, f (lo + i) := by
  have := sum_append f h.1 (show 0 ≤ hi - lo by omega)
  rw [show lo + (hi - lo) = hi by omega] at this
  grind only [span]

theorem sum_as_span (n : ℤ) (f : ℤ → ℝ) : sum n f = span 0 n f := by grind only [span, sum_zero]

theorem span_cut (cut : ℤ) {a b : ℝ} (below : span lo cut f = a) (above : span cut hi f = b) :
    span lo hi f = a + b := by
  grind only [span]

theorem span_congr (f g : ℤ → ℝ) (ordered : 0 ≤ lo ∧ lo ≤ hi) (h : ∀ i, lo ≤ i ∧ i < hi → f i = g i) :
    span lo hi f = span lo hi g := by
  rw [span_eq _ ordered, span_eq _ ordered]
  exact sum_congr fun i _ => h _ (by omega)

theorem span_single (f : ℤ → ℝ) (h : 0 ≤ lo ∧ hi = lo + 1) : span lo hi f = f lo := by
  grind only [span, sum_last f lo h]

theorem span_add {a b : ℝ} (hf : span lo hi f = a) (hg : span lo hi g = b) :
    span lo hi (fun i => f i + g i) = a + b := by
  simp only [span, sum_add] at *; grind only

theorem span_const (c : ℝ) (h : 0 ≤ lo ∧ lo ≤ hi) : span lo hi (fun _ => c) = c * ((hi : ℝ) - (lo : ℝ)) := by
  rw [span, sum_const _ h.1, sum_const _ (by omega)]; grind only

theorem span_zero (lo hi : ℤ) : span lo hi (fun _ => (0 : ℝ)) = 0 := by
  rw [span, sum_zeros fun _ _ => rfl, sum_zeros fun _ _ => rfl]; grind only

theorem span_scaled (lo hi : ℤ) (c : ℝ) (f : ℤ → ℝ) : span lo hi (fun i => c * f i) = c * (sum hi f - sum lo f) := by
  simp only [span, ← mul_sum]; grind only

/-- Makes the variable a tensor's own coordinate. -/
theorem span_shift (f : ℤ → ℝ) (shift first last : ℤ)
    (h : (0 ≤ lo ∧ lo ≤ hi) ∧ 0 ≤ first ∧ first = lo + shift ∧ last = hi + shift) :
    span lo hi f = span first last fun c => f (c - shift) := by
  rw [span_eq _ h.1, span_eq _ (by omega), show last - first = hi - lo by omega]
  exact sum_congr fun i _ => congrArg f (by omega)

theorem sum_nonneg (h : ∀ i, 0 ≤ i ∧ i < n → 0 ≤ f i) : 0 ≤ sum n f := by
  induction n using sum_induction with
  | empty n hn => rw [sum_empty _ hn]; grind only
  | step k hk ih => exact sum_succ f hk ▸ add_nonneg (ih fun i _ => h i (by omega)) (h k (by omega))

theorem sum_pos (some : 0 < n) (h : ∀ i, 0 ≤ i ∧ i < n → 0 < f i) : 0 < sum n f :=
  sum_last (n := n) f (n - 1) (by omega) ▸
    add_pos_of_nonneg_of_pos (sum_nonneg fun i _ => nonneg_of_pos (h i (by omega))) (h _ (by omega))

end Tfe.Rules
