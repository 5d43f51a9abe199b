import Tfe.Kernel.Correct
import Tfe.Rules.Loops

/-!
# Effects

`Writes launch events region` is `Correct` for a part of the launch and a region of the outputs. Parts are joined when
their regions are disjoint, which for lanes, trips and programs an `owner` function shows.
-/

namespace Tfe.Rules

/-- Of a tensor's number and an element's index. -/
abbrev Region := ℤ → Index → Prop

variable {ℝ : Type} [Reals ℝ]

structure Writes (launch : Launch ℝ) (events : List (Event ℝ)) (region : Region) : Prop where
  right : ∀ event ∈ events, ∃ (t : Nat) (c : Index), launch.Expects t c event ∧ region t c
  once : events.Pairwise fun a b => a.address ≠ b.address
  all : ∀ (t : Nat) c event, launch.Expects t c event → region t c → event ∈ events

variable {launch : Launch ℝ} {place : Place ℝ} {events more : List (Event ℝ)} {R S : Region} {P : Prop} {n : ℤ}
  {shape : List ℤ} {first rest : Stmt ℝ}

theorem offsetOf_injective {c d : Index} {p q : ℤ} (hc : Within shape c) (hd : Within shape d)
    (h : offsetOf shape c p = offsetOf shape d q) : p = q ∧ c = d := by
  induction shape generalizing c d p q with
  | nil => cases c <;> cases d <;> simp_all [Within, offsetOf]
  | cons n shape ih =>
    match c, d, hc, hd with
    | i :: c, j :: d, hc, hd =>
      obtain ⟨e, rfl⟩ := ih hc.2 hd.2 h
      have := hc.1; have := hd.1
      have below := @Int.mul_le_mul_of_nonneg_right (p + 1) q n
      have above := @Int.mul_le_mul_of_nonneg_right (q + 1) p n
      rw [Int.add_mul] at below above
      obtain rfl : p = q := by omega
      exact ⟨rfl, by rw [show i = j by omega]⟩

omit [Reals ℝ] in
theorem same_element {t u c d} {a b : Event ℝ} (ha : launch.Expects t c a) (hb : launch.Expects u d b)
    (h : a.address = b.address) : t = u ∧ c = d := by
  obtain ⟨shape, spec, tensor, hc, rfl⟩ := ha
  obtain ⟨_, _, other, hd, rfl⟩ := hb
  simp only [Event.address, Option.some.injEq, Prod.mk.injEq] at h
  obtain ⟨rfl, h⟩ := h
  cases tensor.symm.trans other
  exact ⟨rfl, (offsetOf_injective hc hd h).2⟩

omit [Reals ℝ] in
theorem Writes.apart (h : Writes launch events R) (h' : Writes launch more S) (disjoint : ∀ t c, R t c → ¬S t c) :
    ∀ a ∈ events, ∀ b ∈ more, a.address ≠ b.address := by
  intro a ha b hb e
  obtain ⟨t, c, ha, r⟩ := h.right a ha
  obtain ⟨u, d, hb, s⟩ := h'.right b hb
  obtain ⟨rfl, rfl⟩ := same_element ha hb e
  exact disjoint _ _ r s

omit [Reals ℝ] in
theorem Writes.as (h : Writes launch events R) (S : Region) (e : ∀ t c, R t c ↔ S t c) : Writes launch events S :=
  (funext fun t => funext fun c => propext (e t c) : R = S) ▸ h

omit [Reals ℝ] in
theorem writes_nothing (h : events = []) : Writes launch events fun _ _ => False :=
  h ▸ ⟨nofun, .nil, fun _ _ _ _ => nofun⟩

omit [Reals ℝ] in
theorem writes_each {f : ℤ → List (Event ℝ)} (R : ℤ → Region) (S : Region) (owner : ℤ → Index → ℤ)
    (each : ∀ k, 0 ≤ k ∧ k < n → Writes launch (f k) (R k))
    (owned : ∀ k, 0 ≤ k ∧ k < n → ∀ t c, R k t c → owner t c = k ∧ S t c)
    (covered : ∀ t c, S t c → (0 ≤ owner t c ∧ owner t c < n) ∧ R (owner t c) t c) :
    Writes launch ((indices n).flatMap f) S where
  right event h := by
    obtain ⟨k, hk, h⟩ := List.mem_flatMap.1 h
    obtain ⟨t, c, h, r⟩ := (each k (mem_indices.1 hk)).right event h
    exact ⟨t, c, h, (owned k (mem_indices.1 hk) t c r).2⟩
  once := by
    refine List.pairwise_flatMap.2 ⟨fun k hk => (each k (mem_indices.1 hk)).once, ?_⟩
    have distinct : (indices n).Pairwise (· ≠ ·) :=
      List.pairwise_map.2 (List.nodup_range.imp fun h e => h (Int.ofNat.inj e))
    refine distinct.imp_of_mem fun hk hl ne => ?_
    rw [mem_indices] at hk hl
    exact (each _ hk).apart (each _ hl) fun t c r s => ne ((owned _ hk t c r).1.symm.trans (owned _ hl t c s).1)
  all t c event h s :=
    have ⟨hk, r⟩ := covered t c s
    List.mem_flatMap.2 ⟨_, mem_indices.2 hk, (each _ hk).all t c event h r⟩

/-! ## Lanes -/

omit [Reals ℝ] in
theorem writes_axis {f : Index → List (Event ℝ)}
    (h : Writes launch ((indices n).flatMap fun k => forEach shape fun lane => f (k :: lane)) R) :
    Writes launch (forEach (n :: shape) f) R := h

omit [Reals ℝ] in
theorem writes_lane {f : Index → List (Event ℝ)} (h : Writes launch (f []) R) : Writes launch (forEach [] f) R := h

omit [Reals ℝ] in
/-- `writes_each` for the programs of a grid, by their number `j * across + i`. -/
theorem writes_numbered {f : Index → List (Event ℝ)} (across down : ℤ) (some : 0 < across) (R : ℤ → Region)
    (S : Region) (owner : ℤ → Index → ℤ)
    (each : ∀ n, 0 ≤ n ∧ n < down * across → ∀ i j, 0 ≤ i ∧ i < across → 0 ≤ j ∧ j < down →
      j * across = n - i → across * j = n - i → Writes launch (f [i, j]) (R n))
    (owned : ∀ n, 0 ≤ n ∧ n < down * across → ∀ t c, R n t c → owner t c = n ∧ S t c)
    (covered : ∀ t c, S t c → (0 ≤ owner t c ∧ owner t c < down * across) ∧ R (owner t c) t c) :
    Writes launch (forEach [across, down] f) S := by
  refine writes_each (fun i t c => S t c ∧ owner t c % across = i) S (fun t c => owner t c % across)
    (fun i hi => ?_) (fun _ _ _ _ h => ⟨h.2, h.1⟩)
    fun t c s => ⟨⟨Int.emod_nonneg _ (by omega), Int.emod_lt_of_pos _ some⟩, s, rfl⟩
  have within (j : ℤ) (hj : 0 ≤ j ∧ j < down) : 0 ≤ i + across * j ∧ i + across * j < down * across := by
    have := Int.mul_nonneg (Int.le_of_lt some) hj.1
    have := Int.mul_le_mul_of_nonneg_left (show j + 1 ≤ down by omega) (Int.le_of_lt some)
    rw [Int.mul_add, Int.mul_comm across down] at this
    omega
  refine writes_each (fun j => R (i + across * j)) _ (fun t c => owner t c / across)
    (fun j hj => each _ (within j hj) i j hi hj (by rw [Int.mul_comm]; omega) (by omega)) (fun j hj t c r => ?_) ?_
  · have ⟨e, s⟩ := owned _ (within j hj) t c r
    have ⟨quotient, remainder⟩ := (Int.ediv_emod_unique some).2 ⟨e.symm, hi⟩
    exact ⟨quotient, s, remainder⟩
  · rintro t c ⟨s, rfl⟩
    have ⟨hn, r⟩ := covered t c s
    exact ⟨⟨Int.ediv_nonneg hn.1 (by omega), Int.ediv_lt_of_lt_mul some hn.2⟩, (Int.emod_add_mul_ediv _ _).symm ▸ r⟩

omit [Reals ℝ] in
theorem quiet_lane {f : Index → List (Event ℝ)} (h : f [] = []) : forEach [] f = [] := h

omit [Reals ℝ] in
theorem quiet_each {f : ℤ → List (Event ℝ)} (h : ∀ k, 0 ≤ k ∧ k < n → f k = []) : (indices n).flatMap f = [] :=
  List.flatMap_eq_nil_iff.2 fun k hk => h k (mem_indices.1 hk)

omit [Reals ℝ] in
theorem quiet_axis {f : Index → List (Event ℝ)}
    (h : ∀ k, 0 ≤ k ∧ k < n → (forEach shape fun lane => f (k :: lane)) = []) :
    forEach (n :: shape) f = [] := quiet_each h

omit [Reals ℝ] in
theorem quiet_if {v : Val ℝ} (hc : v = truth P) (h : P → events = []) (h' : ¬P → more = []) :
    onCondition v events more = [] :=
  either P (fun p => by rw [hc, yes p]; exact h p) fun p => by rw [hc, no p]; exact h' p

omit [Reals ℝ] in
theorem writes_if {v : Val ℝ} (R S : Region) (hc : v = truth P) (h : P → Writes launch events R)
    (h' : ¬P → Writes launch more S) : Writes launch (onCondition v events more) fun t c => P ∧ R t c ∨ ¬P ∧ S t c :=
  either P (fun p => by rw [hc, yes p]; exact (h p).as _ (by simp [p]))
    fun p => by rw [hc, no p]; exact (h' p).as _ (by simp [p])

omit [Reals ℝ] in
theorem writes_when {v : Val ℝ} (R : Region) (hc : v = truth P) (h : P → Writes launch events R) (h' : ¬P → more = []) :
    Writes launch (onCondition v events more) fun t c => P ∧ R t c :=
  (writes_if R _ hc h fun p => writes_nothing (h' p)).as _ (by simp)

omit [Reals ℝ] in
theorem in_bounds {v : Val ℝ} {t size element} (h : v = .pointer t n)
    (input : launch.tensors[t]? = some (.input size element)) (inside : 0 ≤ n ∧ n < size) :
    require (launch.mayRead v) = ([] : List (Event ℝ)) := by simp [h, Launch.mayRead, input, inside, require]

omit [Reals ℝ] in
theorem claim_holds {v : Val ℝ} (h : v = truth P) (p : P) : require v.isTrue = ([] : List (Event ℝ)) := by
  rw [h, yes p]; rfl

omit [Reals ℝ] in
theorem hint_holds {u v : Val ℝ} {kind : Hint} {amount i previous value : ℤ} (hu : u = .int previous)
    (hv : v = .int value) (h : kind.Holds amount i previous value) : kind.check amount i u v = [] := by
  simp [hu, hv, Hint.check, require, h]

/-- `c` starts as `index` does, from `axis` on. -/
def Matches (c : Index) (axis : Nat) : Index → Prop
  | [] => True
  | i :: index => coordinate c axis = i ∧ Matches c (axis + 1) index

theorem matches_iff {c index : Index} (hc : Within shape c) (hi : Within shape index) (before : Index) :
    Matches (before ++ c) before.length index ↔ c = index := by
  induction shape generalizing c index before with
  | nil => cases c <;> cases index <;> simp_all [Within, Matches]
  | cons n shape ih =>
    match c, index, hc, hi with
    | i :: c, j :: index, hc, hi =>
      have := ih hc.2 hi.2 (before ++ [i])
      simp_all [Matches, coordinate]

omit [Reals ℝ] in
theorem writes_one {pointer value : Val ℝ} {t : Nat} {spec} {x : ℝ} (index : Index) (hp : pointer = .pointer t n)
    (hv : value = .real x) (output : launch.tensors[t]? = some (.output shape spec)) (inside : Within shape index)
    (address : n = offsetOf shape index) (right : x = spec index) :
    Writes launch [writeTo pointer value] fun u c => u = t ∧ Matches c 0 index := by
  subst hp hv address right
  refine ⟨fun event h => ?_, by simp, ?_⟩
  · exact ⟨t, index, ⟨_, _, output, inside, List.mem_singleton.1 h⟩, rfl, (matches_iff inside inside []).2 rfl⟩
  · rintro u c event ⟨_, _, other, hc, rfl⟩ ⟨e, h⟩
    obtain rfl : u = t := by omega
    cases output.symm.trans other
    rw [(matches_iff hc inside []).1 h]
    exact List.mem_singleton.2 rfl

/-! ## Statements -/

section
variable {pointer mask value : Expr ℝ}

theorem run_load (h : (forEach shape fun lane => onCondition (mask.eval place lane)
    (require (place.launch.mayRead (pointer.eval place lane))) []) = ([] : List (Event ℝ))) :
    (Stmt.load shape pointer mask).run place = [] := h

theorem run_claim (h : (forEach shape fun lane => require (value.eval place lane).isTrue) = ([] : List (Event ℝ))) :
    (Stmt.claim shape value).run place = [] := h

theorem run_hint {kind : Hint} {axis amount} (h : (forEach shape fun lane => kind.check amount (coordinate lane axis)
    (value.eval place (lane.set axis (max (coordinate lane axis - 1) 0))) (value.eval place lane)) = []) :
    (Stmt.hint shape kind axis amount value).run place = [] := h

theorem run_store (h : Writes launch (forEach shape fun lane =>
    onCondition (mask.eval place lane) [writeTo (pointer.eval place lane) (value.eval place lane)] []) R) :
    Writes launch ((Stmt.store shape pointer mask value).run place) R := h

theorem quiet_branch (h : onCondition (mask.eval place []) (first.run place) (rest.run place) = []) :
    (Stmt.branch mask first rest).run place = [] := h

theorem writes_branch (h : Writes launch (onCondition (mask.eval place []) (first.run place) (rest.run place)) R) :
    Writes launch ((Stmt.branch mask first rest).run place) R := h

theorem quiet_skip : Stmt.skip.run place = [] := rfl

end

theorem quiet_seq (h : first.run place = []) (h' : rest.run place = []) : (first.seq rest).run place = [] := by
  rw [Stmt.run, h, h']; rfl

theorem quiet_then (h : first.run place = []) (h' : Writes launch (rest.run place) R) :
    Writes launch ((first.seq rest).run place) R := by rwa [Stmt.run, h]

theorem then_quiet (h : Writes launch (first.run place) R) (h' : rest.run place = []) :
    Writes launch ((first.seq rest).run place) R := by rwa [Stmt.run, h', List.append_nil]

theorem writes_seq (h : Writes launch (first.run place) R) (h' : Writes launch (rest.run place) S)
    (disjoint : ∀ t c, R t c → ¬S t c) : Writes launch ((first.seq rest).run place) fun t c => R t c ∨ S t c where
  right event member := by
    rcases List.mem_append.1 member with member | member
    · have ⟨t, c, e, r⟩ := h.right event member; exact ⟨t, c, e, .inl r⟩
    · have ⟨t, c, e, s⟩ := h'.right event member; exact ⟨t, c, e, .inr s⟩
  once := List.pairwise_append.2 ⟨h.once, h'.once, h.apart h' disjoint⟩
  all t c event e r := List.mem_append.2 (r.imp (h.all t c event e) (h'.all t c event e))

variable {loop : Loop ℝ} {body : Stmt ℝ}

theorem run_loop (ends : Runs loop place n) :
    (Stmt.loop loop body).run place = (indices n).flatMap fun k => body.run (loop.trip place k) := by
  rw [Stmt.run, ends.2, Option.elim, Int.toNat_of_nonneg ends.1]

theorem quiet_loop (ends : Runs loop place n) (h : ∀ k, 0 ≤ k ∧ k < n → body.run (loop.trip place k) = []) :
    (Stmt.loop loop body).run place = [] := (run_loop ends).trans (quiet_each h)

theorem writes_loop (ends : Runs loop place n)
    (h : Writes launch ((indices n).flatMap fun k => body.run (loop.trip place k)) R) :
    Writes launch ((Stmt.loop loop body).run place) R := run_loop ends ▸ h

/-! ## The whole launch -/

def Bounded (c : Index) (axis : Nat) : List ℤ → Prop
  | [] => True
  | n :: shape => (0 ≤ coordinate c axis ∧ coordinate c axis < n) ∧ Bounded c (axis + 1) shape

theorem bounded_of_within {c : Index} (h : Within shape c) (before : Index) :
    Bounded (before ++ c) before.length shape := by
  induction shape generalizing c before with
  | nil => trivial
  | cons n shape ih =>
    match c, h with
    | i :: c, h =>
      have := ih h.2 (before ++ [i]); have := h.1
      simp_all [Bounded, coordinate]

/-- The region holds every element of each output, the first of these tensors having number `t`. -/
def Covers (R : Region) (t : Nat) : List (Tensor ℝ) → Prop
  | [] => True
  | .input _ _ :: tensors => Covers R (t + 1) tensors
  | .output shape _ :: tensors => (∀ c, Bounded c 0 shape → R t c) ∧ Covers R (t + 1) tensors

omit [Reals ℝ] in
theorem Covers.output {tensors : List (Tensor ℝ)} {t k : Nat} {spec} (h : Covers R t tensors)
    (output : tensors[k]? = some (.output shape spec)) : ∀ c, Bounded c 0 shape → R (t + k : Nat) c := by
  induction tensors generalizing t k with
  | nil => cases output
  | cons tensor tensors ih =>
    cases k with
    | zero => cases output; exact h.1
    | succ k =>
      rw [show t + (k + 1) = t + 1 + k by omega]
      cases tensor
      · exact ih h output
      · exact ih h.2 output

theorem correct_of_writes {kernel : Stmt ℝ}
    (h : Writes launch (forEach launch.grid fun program => kernel.run ⟨launch, program, []⟩) R)
    (covers : Covers R 0 launch.tensors) : Correct launch kernel where
  safe_and_right event member := have ⟨t, c, e, _⟩ := h.right event member; ⟨t, c, e⟩
  race_free := h.once
  complete t c event e := by
    have ⟨_, _, output, inside, _⟩ := e
    exact h.all t c event e (Nat.zero_add t ▸ covers.output output c (bounded_of_within inside []))

end Tfe.Rules
