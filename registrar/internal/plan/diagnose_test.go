package plan_test

import (
	"github.com/readdress/readdress/registrar/internal/diagnose"
	"github.com/readdress/readdress/registrar/internal/plan"
	"github.com/readdress/readdress/registrar/problem"
)

func init() {
	plan.Diagnose = func(in *plan.Input, result plan.Result) []problem.Problem { return diagnose.Round(in, result).Problems }
}
