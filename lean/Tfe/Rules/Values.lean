import Tfe.Kernel.Semantics
import Tfe.Rules.Algebra

/-! # One rule per operation: from what the operands hold in a lane, to what the result holds -/

namespace Tfe.Rules

open Lean.Grind Classical

variable {ℝ : Type} [Reals ℝ]

noncomputable def truth (P : Prop) : Val ℝ := .bool (decide P)

/-- −∞ where `N` holds, else `x`. -/
noncomputable def ext (N : Prop) (x : ℝ) : Val ℝ := if N then .negInf else .real x

/-- The number in a lane, if it holds one. It names a maximum whose value does not matter. -/
def number : Val ℝ → ℝ
  | .real x => x
  | _ => 0

variable {place : Place ℝ} {a b c : Expr ℝ} {i j : Index} {u v w : Val ℝ} {m n r : ℤ} {x y : ℝ} {N M P Q : Prop}

omit [Reals ℝ] in
theorem yes (h : P) : (truth P : Val ℝ) = .bool true := by simp [truth, h]
omit [Reals ℝ] in
theorem no (h : ¬P) : (truth P : Val ℝ) = .bool false := by simp [truth, h]

/-! ## Restating a fact -/

omit [Reals ℝ] in
theorem int_as (h : v = .int m) (e : m = n) : v = .int n := e ▸ h
omit [Reals ℝ] in
theorem truth_as (h : v = truth P) (e : P ↔ Q) : v = truth Q := propext e ▸ h
omit [Reals ℝ] in
theorem ext_as (h : v = ext N x) (e : N ↔ M) : v = ext M x := propext e ▸ h
omit [Reals ℝ] in
theorem ext_value (h : v = ext N x) (e : x = y) : v = ext N y := e ▸ h
omit [Reals ℝ] in
theorem ext_of_real (h : v = .real x) : v = ext False x := by simp [h, ext]
omit [Reals ℝ] in
theorem real_of_ext (h : v = ext N x) (finite : ¬N) : v = .real x := by simp [h, ext, finite]

theorem ext_named (w : Val ℝ) (h : v = ext N x) (e : w = v) : v = ext N (number w) := by
  by_cases hN : N <;> simp [e, h, ext, hN, number]

/-! ## Leaves and views -/

theorem eval_constant : (Expr.constant v).eval place i = v := rfl
theorem eval_true : (Expr.constant (.bool true)).eval place i = truth True := (yes trivial).symm
theorem eval_false : (Expr.constant (.bool false)).eval place i = truth False := (no id).symm
theorem eval_negInf : (Expr.constant .negInf).eval place i = ext True 0 := (if_pos trivial).symm

theorem eval_argument {k : Nat} (h : place.launch.arguments.getD k .unknown = v) :
    (Expr.argument k).eval place i = v := h

theorem eval_programId {k : Nat} (h : coordinate place.program k = n) : (Expr.programId k).eval place i = .int n :=
  congrArg _ h

theorem eval_numPrograms {k : Nat} (h : place.launch.grid.getD k 1 = n) :
    (Expr.numPrograms k).eval place i = .int n := congrArg _ h

theorem eval_arange (h : m + n = r) : (Expr.arange m).eval place [n] = .int r := congrArg _ h

theorem eval_view {axes} (h : a.eval place j = v) (e : axes.map (fun axis => axis.elim 0 (coordinate i)) = j) :
    (Expr.view axes a).eval place i = v := by subst e; exact h

theorem eval_reshape {old new} (h : a.eval place j = v) (e : indexOf old (offsetOf new i) = j) :
    (Expr.reshape old new a).eval place i = v := by subst e; exact h

theorem index_cons (head : m = n) (tail : i = j) : m :: i = n :: j := by rw [head, tail]

theorem eval_read {t size element} (h : a.eval place i = .pointer t n)
    (input : place.launch.tensors[t]? = some (.input size element)) (e : element n = v) :
    (Expr.read a).eval place i = v := by simp only [Expr.eval, h, input, e]

theorem eval_unary {op} (ha : a.eval place i = u) (h : Unary.apply op u = w) :
    (Expr.unary op a).eval place i = w := by simp only [Expr.eval, ha, h]

theorem eval_binary {op} (ha : a.eval place i = u) (hb : b.eval place i = v) (h : Binary.apply op u v = w) :
    (Expr.binary op a b).eval place i = w := by simp only [Expr.eval, ha, hb, h]

/-! ## Integers -/

omit [Reals ℝ] in
theorem fit_eq (bits : Nat) (limit : ℤ) (e : 2 ^ (bits - 1) = limit) (h : n = r ∧ -limit ≤ r ∧ r < limit) :
    (Val.fit bits n : Val ℝ) = .int r := by
  obtain ⟨rfl, h⟩ := h
  exact if_pos (e ▸ h)

omit [Reals ℝ] in
theorem fit32 (h : n = r ∧ -2147483648 ≤ r ∧ r < 2147483648) : (Val.fit 32 n : Val ℝ) = .int r := fit_eq 32 _ rfl h

omit [Reals ℝ] in
theorem fit64 (h : n = r ∧ -9223372036854775808 ≤ r ∧ r < 9223372036854775808) : (Val.fit 64 n : Val ℝ) = .int r :=
  fit_eq 64 _ rfl h

theorem divsi (h : m / n = r ∧ 0 ≤ m ∧ 0 < n) : Binary.divsi.apply (.int m) (.int n) = (.int r : Val ℝ) :=
  h.1 ▸ if_pos h.2

theorem remsi (h : m % n = r ∧ 0 ≤ m ∧ 0 < n) : Binary.remsi.apply (.int m) (.int n) = (.int r : Val ℝ) :=
  h.1 ▸ if_pos h.2

theorem minsi (h : min m n = r) : Binary.minsi.apply (.int m) (.int n) = (.int r : Val ℝ) := congrArg _ h
theorem maxsi (h : max m n = r) : Binary.maxsi.apply (.int m) (.int n) = (.int r : Val ℝ) := congrArg _ h

theorem low_bits (bits : Nat) (e : n = (2 ^ bits - 1 : Nat)) (h : m % (n + 1) = r ∧ 0 ≤ m) :
    Binary.andi.apply (.int m) (.int n) = (.int r : Val ℝ) := by
  obtain ⟨rfl, h⟩ := h
  obtain ⟨m, rfl⟩ := Int.eq_ofNat_of_zero_le h
  have := Nat.two_pow_pos bits
  refine (if_pos ⟨h, by omega⟩).trans (congrArg _ ?_)
  rw [show n + 1 = (2 ^ bits : Nat) by omega, e, Int.toNat_natCast, Int.toNat_natCast,
    Nat.and_two_pow_sub_one_eq_mod, Int.natCast_emod]

theorem addptr {t} (h : m + n = r) : Binary.addptr.apply (.pointer t m) (.int n) = (.pointer t r : Val ℝ) :=
  congrArg _ h

theorem cmpi {k : Comparison} (h : k.Holds m n ↔ P) : (Binary.cmpi k).apply (.int m) (.int n) = (truth P : Val ℝ) :=
  congrArg Val.bool (decide_eq_decide.2 h)

theorem both : Binary.andi.apply (truth P) (truth Q) = (truth (P ∧ Q) : Val ℝ) := by simp [truth, Binary.apply]
theorem one_of : Binary.ori.apply (truth P) (truth Q) = (truth (P ∨ Q) : Val ℝ) := by simp [truth, Binary.apply]

theorem just_one : Binary.xori.apply (truth P) (truth Q) = (truth (P ∧ ¬Q ∨ ¬P ∧ Q) : Val ℝ) := by
  by_cases P <;> by_cases Q <;> simp [truth, Binary.apply, *]

/-! ## Floats -/

theorem sitofp : Unary.sitofp.apply (.int n) = .real (n : ℝ) := rfl
theorem negf : Unary.negf.apply (.real x) = .real (-x) := rfl
theorem absf : Unary.absf.apply (.real x) = .real (abs x) := rfl
theorem expf : Unary.exp.apply (.real x) = .real (exp x) := rfl
theorem tanhf : Unary.tanh.apply (.real x) = .real (tanh x) := rfl
theorem erff : Unary.erf.apply (.real x) = .real (erf x) := rfl
theorem logf (h : 0 < x) : Unary.log.apply (.real x) = .real (log x) := if_pos h
theorem sqrtf (h : 0 ≤ x) : Unary.sqrt.apply (.real x) = .real (sqrt x) := if_pos h
theorem addf : Binary.addf.apply (.real x) (.real y) = .real (x + y) := rfl
theorem subf : Binary.subf.apply (.real x) (.real y) = .real (x - y) := congrArg _ (Ring.sub_eq_add_neg x y).symm
theorem mulf : Binary.mulf.apply (.real x) (.real y) = .real (x * y) := rfl
theorem maxf : Binary.maxf.apply (.real x) (.real y) = .real (max x y) := rfl
theorem minf : Binary.minf.apply (.real x) (.real y) = .real (min x y) := congrArg _ (min_eq_neg_max x y).symm

theorem divf (h : y ≠ 0) : Binary.divf.apply (.real x) (.real y) = .real (x / y) := by
  simp [Binary.apply, Val.inv, Val.mul, h, Field.div_eq_mul_inv]

theorem cmpf {k : Comparison} (h : k.Holds x y ↔ P) : (Binary.cmpf k).apply (.real x) (.real y) = truth P :=
  congrArg Val.bool (decide_eq_decide.2 h)

theorem addf_ext : Binary.addf.apply (ext N x) (ext M y) = ext (N ∨ M) (x + y) := by
  by_cases N <;> by_cases M <;> simp [ext, Binary.apply, Val.add, *]

theorem sub_posInf : Binary.subf.apply (.real x) .posInf = ext True 0 := (if_pos trivial).symm

theorem subf_ext : Binary.subf.apply (ext N x) (.real y) = ext N (x - y) := by
  by_cases N <;> simp [ext, Binary.apply, Val.add, Val.neg, Ring.sub_eq_add_neg, *]

theorem mulf_ext (h : 0 < y) : Binary.mulf.apply (ext N x) (.real y) = ext N (x * y) := by
  by_cases N <;> simp [ext, Binary.apply, Val.mul, Val.scale, *]

theorem mulf_ext_right (h : 0 < x) : Binary.mulf.apply (.real x) (ext N y) = ext N (x * y) := by
  by_cases N <;> simp [ext, Binary.apply, Val.mul, Val.scale, *]

theorem divf_ext (h : 0 < y) : Binary.divf.apply (ext N x) (.real y) = ext N (x / y) := by
  by_cases N <;> simp [ext, Binary.apply, Val.mul, Val.scale, Val.inv, ne_of_pos h, inv_pos h, Field.div_eq_mul_inv, *]

theorem expf_ext : Unary.exp.apply (ext N x) = .real (pick N 0 (exp x)) := by
  by_cases N <;> simp [ext, pick, Unary.apply, *]

theorem maxf_ext : Binary.maxf.apply (ext N x) (ext M y) = ext (N ∧ M) (pick N y (pick M x (max x y))) := by
  by_cases N <;> by_cases M <;> simp [ext, pick, Binary.apply, Val.max, *]

theorem is_negInf : (Binary.cmpf .eq).apply (ext N x) (ext True y) = truth N := by
  by_cases N <;> simp [ext, truth, Binary.apply, Val.compare, Comparison.Holds, *]

/-! ## Choices -/

theorem select_yes (hc : c.eval place i = truth P) (h : P) (ha : a.eval place i = v) :
    (Expr.select c a b).eval place i = v := by simp only [Expr.eval, hc, yes h, Val.select, ha]

theorem select_no (hc : c.eval place i = truth P) (h : ¬P) (hb : b.eval place i = v) :
    (Expr.select c a b).eval place i = v := by simp only [Expr.eval, hc, no h, Val.select, hb]

theorem select_either (hc : c.eval place i = truth P) (ha : P → a.eval place i = u) (hb : ¬P → b.eval place i = v)
    (merged : (P → u = w) ∧ (¬P → v = w)) : (Expr.select c a b).eval place i = w :=
  either P (fun h => select_yes hc h (merged.1 h ▸ ha h)) fun h => select_no hc h (merged.2 h ▸ hb h)

omit [Reals ℝ] in
theorem merge_int (h : P ∧ m = r ∨ ¬P ∧ n = r) :
    (P → Val.int m = (.int r : Val ℝ)) ∧ (¬P → Val.int n = (.int r : Val ℝ)) := by
  grind only

omit [Reals ℝ] in
theorem merge_pointer {t} (h : P ∧ m = r ∨ ¬P ∧ n = r) :
    (P → Val.pointer t m = (.pointer t r : Val ℝ)) ∧ (¬P → Val.pointer t n = (.pointer t r : Val ℝ)) := by
  grind only

omit [Reals ℝ] in
theorem merge_real : (P → Val.real x = .real (pick P x y)) ∧ (¬P → Val.real y = .real (pick P x y)) := by
  by_cases P <;> simp [pick, *]

omit [Reals ℝ] in
theorem merge_ext (h : P ∧ N ∨ ¬P ∧ M ↔ Q) :
    (P → ext N x = ext Q (pick P x y)) ∧ (¬P → ext M y = ext Q (pick P x y)) := by
  rw [← propext h]
  by_cases P <;> simp [pick, *]

/-! ## Reductions -/

theorem reduce_sum {axis} (f : ℤ → ℝ) (some : 0 < n)
    (h : ∀ k, 0 ≤ k ∧ k < n → a.eval place (i.insertIdx axis k) = .real (f k)) :
    (Expr.reduce .addf axis n a).eval place i = .real (sum n f) := by
  obtain ⟨last, rfl⟩ : ∃ last : Nat, n = last + 1 := ⟨(n - 1).toNat, by omega⟩
  simp only [Expr.eval, Int.add_sub_cancel, Int.toNat_natCast]
  induction last with
  | zero => rw [foldUpTo, h 0 (by omega), sum_succ _ (by omega)]; exact congrArg _ (by simp [sum_zero]; grind only)
  | succ k ih =>
    rw [foldUpTo, ih (by omega) fun k _ => h k (by omega), h _ (by omega), sum_succ (n := (k + 1 : Nat)) _ (by omega)]
    rfl

/-- A maximum is −∞ just where all its lanes are, which two lanes `l₁` and `l₂` tell. -/
theorem reduce_max {axis} (N : ℤ → Prop) (f : ℤ → ℝ) (l₁ l₂ : ℤ)
    (h : ∀ k, 0 ≤ k ∧ k < n → a.eval place (i.insertIdx axis k) = ext (N k) (f k))
    (all : ∀ k, 0 ≤ k ∧ k < n → Q → N k) (some : (0 ≤ l₁ ∧ l₁ < n) ∧ (0 ≤ l₂ ∧ l₂ < n) ∧ (N l₁ ∧ N l₂ → Q)) :
    (Expr.reduce .maxf axis n a).eval place i = ext Q (number ((Expr.reduce .maxf axis n a).eval place i)) := by
  have upTo (last : Nat) (hl : last < n) : ∃ x, foldUpTo Binary.maxf.apply
      (fun k => a.eval place (i.insertIdx axis k)) last = ext (∀ k : ℤ, 0 ≤ k ∧ k ≤ last → N k) x := by
    induction last with
    | zero => exact ⟨_, ext_as (h 0 (by omega)) ⟨fun h k _ => (by omega : 0 = k) ▸ h, fun h => h 0 (by omega)⟩⟩
    | succ l ih =>
      obtain ⟨x, ih⟩ := ih (by omega)
      rw [foldUpTo, ih, h _ (by omega)]
      refine ⟨_, ext_as maxf_ext ⟨fun h k _ => ?_, fun h => ⟨fun k _ => h k (by omega), h _ (by omega)⟩⟩⟩
      exact if e : l + 1 = k then e ▸ h.2 else h.1 k (by omega)
  obtain ⟨x, e⟩ := upTo (n - 1).toNat (by omega)
  refine ext_named _ (ext_as e ⟨fun h => some.2.2 ⟨h _ (by omega), h _ (by omega)⟩, ?_⟩) rfl
  exact fun q k _ => all k (by omega) q

end Tfe.Rules
