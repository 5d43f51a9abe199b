import Tfe.Reals
import Tfe.Functions
import Tfe.BigOperators
import Tfe.Laws
import Tfe.Rules.Forms
