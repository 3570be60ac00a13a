package cli

import (
	_ "embed"
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/template"
	"time"

	"github.com/spf13/cobra"
)

//go:embed man.tmpl
var manPage string

// roff makes text plain for the typesetter.
var roff = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "\n\n", "\n.PP\n", "\n.", "\n\\&.")

// manCommand prints one page for all commands. cobra's own generator writes a page for each.
func (a *app) manCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "man",
		Short:  "Print the man page",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			date := time.Now()
			if epoch := os.Getenv("SOURCE_DATE_EPOCH"); epoch != "" {
				seconds, err := strconv.ParseInt(epoch, 10, 64)
				if err != nil {
					return fmt.Errorf("SOURCE_DATE_EPOCH: %w", err)
				}
				date = time.Unix(seconds, 0)
			}
			page := template.Must(template.New("man").Funcs(template.FuncMap{"roff": roff.Replace, "flags": flagsOf}).Parse(manPage))
			return page.Execute(cmd.OutOrStdout(), map[string]any{"Root": cmd.Root(), "Date": date.UTC().Format(time.DateOnly)})
		},
	}
}

// flagsOf returns each flag's spelling and meaning.
func flagsOf(cmd *cobra.Command) (flags [][2]string) {
	for line := range strings.Lines(cmd.LocalFlags().FlagUsages()) {
		spelling, meaning, _ := strings.Cut(strings.TrimSpace(line), "  ")
		flags = append(flags, [2]string{spelling, strings.TrimSpace(meaning)})
	}
	return flags
}
