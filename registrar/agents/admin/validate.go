package admin

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/readdress/readdress/registrar/agents/addressfile"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/consul/stored"
	"github.com/readdress/readdress/registrar/problem"
)

// validateLimit is far above what either program takes.
const validateLimit = 30 * time.Second

// validate has the program itself judge the config that its next start would load. That is
// slow, so it is done once for each config. The program's message may quote a token, and is not passed on.
func (a *agent) validate(ctx context.Context, config stored.Config, file addressfile.File) []problem.Problem {
	identity := fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, config.Files, config.Err, stored.StampOf(a.Launch.Binary), a.Launch.CommandLine)))
	if _, err := exec.LookPath(a.Launch.Binary); err != nil || identity == a.Validated {
		return nil
	}

	var dir string
	err := a.asUser(func() (err error) {
		if dir, err = os.MkdirTemp("", "readdress"); err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(dir, "last.hcl"), a.commandLineAsFile(file), 0o600)
	})
	defer func() { _ = a.asUser(func() error { return os.RemoveAll(dir) }) }() // it only wastes space
	if err != nil {
		return nil // a full disk is no reason to leave the agent stranded
	}

	args := []string{"validate"}
	switch {
	case a.program == launch.Nomad:
		args = []string{"config", "validate"}
	case a.Launch.Format == "json":
		return nil // it would not take our file
	case a.Launch.Format != "":
		args = append(args, "-config-format", a.Launch.Format)
	}
	args = append(args, a.places...)

	ctx, cancel := context.WithTimeout(ctx, validateLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, a.Launch.Binary, append(slices.Clip(args), filepath.Join(dir, "last.hcl"))...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = a.Launch.Dir, launch.Environment(), &syscall.SysProcAttr{Credential: a.user()}
	if err := cmd.Run(); err != nil {
		return []problem.Problem{problem.ConfigInvalid.With(string(a.program)+" "+strings.Join(args, " "), err)}
	}
	a.Validated = identity
	return nil
}

// commandLineAsFile returns HCL for the address file and the flags, which a validation does not take.
func (a *agent) commandLineAsFile(file addressfile.File) []byte {
	last := addressfile.File{Overrides: maps.Clone(file.Overrides)}
	for key, flag := range a.Launch.Flags {
		if key != addressfile.AllowedCIDRs && key != bootstrapExpect && key != "retry_join" {
			last.Overrides[key] = flag.Value
		}
	}
	text := last.Encode(".hcl")
	switch {
	case a.program == launch.Consul && a.Launch.IsServer:
		text = append(text, "server = true\n"...)
	case a.program == launch.Nomad && (a.Launch.IsServer || a.Launch.IsClient):
		text = append(text, "server { enabled = true }\n"...) // either role will do
	}
	return text
}
