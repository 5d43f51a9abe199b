import Lean.Elab.Frontend
import Lean.Util.CollectAxioms
import Std.Sync.Channel
import Plain
import Steps.Read

/-!
# A Lean that keeps the library loaded

It does what `lean` does with a certificate, a piece at a time. Each line of input is a JSON list of strings: a
token and a request. The answer is a line with `[token, null]`, or with the reason for a refusal in place of `null`.
A lemma can print, but it cannot know the token.

* `["state", task, kernel]` forgets the last theorem, and defines `Claim` by these two texts. The first recurs, so what
  Lean makes of it is kept.
* `["prove", file, text]` checks the lemma `text`, which sees the library alone, and saves its statement to `file`.
* `["import", file, …]` adds saved lemmas. Like `import`, it believes them.
* `["conclude", steps]` has the kernel check `correct : Claim`.
-/

open Lean Elab

def options : Options :=
  Options.empty |>.setBool `autoImplicit false |>.setBool `Elab.async false |>.setBool `linter.all false

def refuse {α : Type} (reason : String) : IO α := throw (.userError reason)

/-- A fault of the disk or of a request says nothing about the theorem, so it gets no answer. -/
def orEnd {α : Type} (action : IO α) : IO α :=
  try action catch error => do IO.eprintln error; IO.Process.forceExit 1

def runCore {α : Type} (env : Environment) (action : CoreM α) : IO α :=
  action.toIO' { fileName := "", fileMap := default, options, maxRecDepth := 100000, maxHeartbeats := 0 } { env }

/-- The state after these commands, if Lean accepts them all. -/
partial def elaborate (state : Command.State) (text : String) : IO Command.State :=
  let input := Parser.mkInputContext text ""
  let rec continueAt (position : Parser.ModuleParserState) (state : Command.State) := do
    let scope := state.scopes.head!
    let visible := { scope with env := state.env, options := scope.opts }
    let (command, next, messages) := Parser.parseCommand input visible position state.messages
    if let some error := messages.toList.find? (·.severity matches .error) then refuse (← error.data.toString)
    if Parser.isTerminalCommand command then return { state with messages := {} }
    let context :=
      { fileName := "", fileMap := input.fileMap, cmdPos := position.pos, snap? := none, cancelTk? := none }
    match ← (Plain.command command context |>.run state).toBaseIO with
    | .ok (_, state) => continueAt next state
    | .error error => refuse (← error.toMessageData.toString)
  continueAt {} state

def audit (env : Environment) (name : Name) : IO Unit := do
  let assumed := (← runCore env (collectAxioms name)).filter (![``propext, ``Classical.choice, ``Quot.sound].contains ·)
  unless assumed.isEmpty do refuse s!"it assumes {assumed.toList}"

def addTheorem (env : Environment) (value : TheoremVal) (check : Bool) : IO Environment :=
  match env.addDeclCore 0 100000 (.thmDecl value) none check with
  | .ok env => return env
  | .error error => do refuse (← (error.toMessageData options).toString)

/-- With the theorems that its tactics added. Once checked and audited, their proofs are not needed again. -/
def proveLemma (library : Command.State) (file : System.FilePath) (text : String) : IO Unit := do
  let env := (← elaborate library text).env
  let constants := env.constants.foldStage2 (fun found _ constant => found.push constant) #[]
  let constants ← constants.mapM fun constant => do
    let .thmInfo value := constant | refuse s!"a lemma declares {constant.name}, which is no theorem"
    audit env value.name
    return .thmInfo { value with value := .const ``True.intro [] }
  orEnd <| saveModuleData file (.mkSimple (file.fileStem.getD ""))
    { (default : ModuleData) with constants, constNames := constants.map (·.name) }

def importLemma (env : Environment) (file : String) : IO Environment := do
  (← orEnd (readModuleData file)).1.constants.foldlM (init := env) fun env constant => do
    let .thmInfo value := constant | refuse s!"{constant.name} is no theorem"
    match env.find? value.name with
    | none => addTheorem env value (check := false)
    | some (.thmInfo known) => if known.type == value.type then return env else refuse s!"{value.name} has two meanings"
    | some _ => refuse s!"{value.name} has two meanings"

def conclude (env : Environment) (steps : String) : IO Unit := do
  let value ← runCore env (Steps.readProof steps)
  audit (← addTheorem env { name := `correct, levelParams := [], type := .const `Claim [], value } true) `correct

/-- Read on a thread of their own, so that the checker ends with its caller even in the middle of a proof. -/
def requests : IO (Std.Channel.Sync String) := do
  let channel ← Std.Channel.Sync.new
  discard <| IO.asTask (prio := .dedicated) do
    repeat
      let line ← (← IO.getStdin).getLine
      if line.isEmpty then IO.Process.forceExit 0
      channel.send line
  return channel

unsafe def main (searchPath : List String) : IO Unit := orEnd do
  let requests ← requests
  searchPathRef.set (searchPath.map (⟨·⟩))
  enableInitializersExecution
  let imported ← importModules #[{ module := `Tfe }] options (loadExts := true) (leakEnv := true)
  let library := { Command.mkState imported {} options with infoState.enabled := false }
  let amongLemmas ← elaborate library "namespace Lemmas open Tfe"
  let env ← IO.mkRef library.env
  let tasks ← IO.mkRef ({} : Std.HashMap String Command.State)
  let output ← IO.getStdout
  let answer (token : String) (objection : Option String) :=
    output.putStrLn (toJson (token, objection)).compress *> output.flush
  answer "ready" none
  repeat
    let token :: request ← IO.ofExcept (Json.parse (← requests.recv) >>= fromJson? (α := List String)) | refuse "no token"
    let objection ← try
      match request with
      | ["state", task, kernel] =>
        env.set library.env
        let known ← (← tasks.get)[task]?.getDM (elaborate library task)
        tasks.modify (·.insert task known)
        env.set (← elaborate known kernel).env
      | ["prove", file, text] => proveLemma amongLemmas file text
      | "import" :: files => env.set (← files.foldlM importLemma (← env.get))
      | ["conclude", steps] => conclude (← env.get) steps
      | _ => refuse "an unknown request"
      pure none
    catch error => pure (some error.toString)
    answer token objection
