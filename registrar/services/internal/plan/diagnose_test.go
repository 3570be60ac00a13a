package plan_test

import (
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services/internal/diagnose"
	"github.com/readdress/readdress/registrar/services/internal/plan"
)

func init() {
	plan.Diagnose = func(in *plan.Input, result plan.Result) []problem.Problem { return diagnose.Round(in, result).Problems }
}
