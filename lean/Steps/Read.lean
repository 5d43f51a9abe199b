import Lean.Meta.SynthInstance
import Steps.Unify

/-!
# Reading a proof that is written as steps

Each line is `name : type` for a variable or `name := term` for a step, and the last step is the proof. A term is a
name, a natural number, `_`, `(rule term …)`, `(fun variable … => term)` or `(the type term)`. A step may mention any
variable, and is shared by all that use it.

Lean's elaborator takes far longer over the same term. Nothing here is trusted: the kernel checks the result.
-/

namespace Steps

open Lean Meta

inductive Term
  | word (text : String)
  | group (terms : List Term)
  deriving Inhabited

def parse (line : String) : List Term := Id.run do
  let mut (around, terms, word) : List (Array Term) × Array Term × String := ([], #[], "")
  for character in (line.push ' ').toList do
    if character != ' ' && character != '(' && character != ')' then
      word := word.push character
      continue
    unless word.isEmpty do (terms, word) := (terms.push (.word word), "")
    if character == '(' then (around, terms) := (terms :: around, #[])
    if character == ')' then (around, terms) := (around.tail, (around.headD #[]).push (.group terms.toList))
  return terms.toList

structure Typed where
  term : Expr
  type : Expr
  deriving Inhabited

structure State where
  locals : Std.HashMap String Typed := {}
  constants : Std.HashMap String Typed := {}

abbrev ReadM := StateRefT State MetaM

def namespaces : List Name := [`Tfe.Forms, `Tfe.Rules, `Tfe, `Tfe.Reals, `Lemmas, .anonymous]

def constant (word : String) : ReadM Typed := do
  if let some known := (← get).constants[word]? then return known
  let env ← getEnv
  let some info := namespaces.findSome? fun space => env.find? (space ++ word.toName)
    | throwError "unknown name `{word}`"
  let levels := info.levelParams.map fun _ => Level.one
  let term := if (`Tfe.Forms).isPrefixOf info.name then info.value! else .const info.name levels
  let found := ⟨term, info.instantiateTypeLevelParams levels⟩
  modify fun state => { state with constants := state.constants.insert word found }
  return found

/-- What needs no expected type. -/
def given? : Term → ReadM (Option Typed)
  | .word word => return (← get).locals[word]? <|> word.toNat?.map fun n => ⟨mkRawNatLit n, Nat.mkType⟩
  | .group _ => return none

def declared (name : Term) : ReadM Expr := do
  let some ⟨x@(.fvar _), _⟩ ← given? name | throwError "a variable is not declared"
  return x

mutual

partial def read (terms : List Term) (expected : Option Expr := none) : ReadM Typed := do
  match terms with
  | [] => throwError "a term is missing"
  | [.group terms] => read terms expected
  | [.word "_"] => return ⟨← hole, ← hole⟩
  | .word "fun" :: rest => readFunction rest expected
  | .word "the" :: type :: rest =>
    let type := (← read [type]).term
    return ⟨(← read rest type).term, ← instantiateMVars type⟩
  | .group head :: arguments => apply (← read head) arguments expected
  | head@(.word word) :: arguments => apply (← (← given? head).getDM (constant word)) arguments expected

partial def readFunction (terms : List Term) (expected : Option Expr) : ReadM Typed := do
  let names := terms.takeWhile (!· matches .word "=>")
  let variables ← names.toArray.mapM declared
  let inside := variables.foldl (init := ← expected.mapM instantiateMVars) fun
    | some (.forallE _ _ body _), x => body.instantiate1 x
    | _, _ => none
  let body ← read (terms.drop (names.length + 1)) inside
  let context ← getLCtx
  return ⟨context.mkLambda variables body.term, context.mkForall variables body.type⟩

/-- Names tell what they can of the implicit arguments, then the expected type does, then the other terms in turn. -/
partial def apply (head : Typed) (arguments : List Term) (expected : Option Expr) : ReadM Typed := do
  let mut (type, arguments, values) : Expr × List Term × Array Expr := (head.type, arguments, #[])
  let mut (waiting, instances) : Array (MVarId × Term × Expr) × Array (MVarId × Expr) := (#[], #[])
  repeat
    let .forallE name domain body kind := type.consumeMData | break
    if kind.isExplicit then
      let argument :: rest := arguments | break
      arguments := rest
      if let some known ← given? argument then
        if values.any (·.isMVar) then unify (domain.instantiateBetaRevRange 0 values.size values) known.type
        values := values.push known.term
      else
        let value ← hole
        waiting := waiting.push (value.mvarId!, argument, domain.instantiateBetaRevRange 0 values.size values)
        values := values.push value
    else if name == `ℝ then
      values := values.push (← declared (.word "ℝ"))
    else if domain.isAppOf `Tfe.Reals then
      values := values.push (← declared (.word "reals"))
    else
      let value ← hole
      if kind.isInstImplicit then instances := instances.push (value.mvarId!, domain.instantiateRev values)
      values := values.push value
    type := body
  unless arguments.isEmpty do throwError "too many arguments for {head.term}"
  let result := type.instantiateBetaRevRange 0 values.size values
  if let some expected := expected then unify result expected
  for (id, argument, domain) in waiting do
    unless argument matches .word "_" do
      let found ← read [argument] domain
      id.assign found.term
      unify domain found.type
  for (id, wanted) in instances do id.assign (← synthInstance (← instantiateMVars wanted))
  return ⟨head.term.beta (← values.mapM instantiateMVars), ← instantiateMVars result⟩

end

def readLine (line : String) (context : LocalContext) : ReadM (LocalContext × Typed) := withLCtx context #[] do
  let .word name :: .word sign :: terms := parse line | throwError "not a step: {line}"
  let found ← read terms
  if found.term.hasExprMVar then throwError "an implicit argument could not be found in {line}"
  setMCtx {}
  let id ← mkFreshFVarId
  let (context, found) :=
    if sign == ":" then (context.mkLocalDecl id name.toName found.term, ⟨.fvar id, found.term⟩) else (context, found)
  modify fun state => { state with locals := state.locals.insert name found }
  return (context, found)

def readProof (steps : String) : CoreM Expr := MetaM.run' <| StateRefT'.run' (s := ({} : State)) do
  let lines := (steps.splitOn "\n").filter (!·.isEmpty)
  let (_, proof) ← lines.foldlM (fun (context, _) line => readLine line context) ({}, default)
  return proof.term

end Steps
