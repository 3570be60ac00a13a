package cli

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/readdress/readdress/cmd/internal/daemon"
	"github.com/readdress/readdress/cmd/internal/view"
)

func (a *app) runCommand() *cobra.Command {
	var format, level string
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the daemon",
		Long: `Run the daemon in the foreground, logging to standard error.

SIGHUP reloads the configuration as a whole; an invalid one is refused and the
running one stays. SIGTERM and SIGINT stop the daemon and leave every
registration in place. A missing interface or a Consul that is down is waited out.`,
		Example: `  readdress run --config /etc/readdress.d
  readdress run --interface eth0 --state-dir ./state`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			hangups := make(chan os.Signal, 1)
			signal.Notify(hangups, syscall.SIGHUP)
			// A log reader that goes away must not take the proxy with it.
			signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT)
			defer stop()
			log, err := newLog(format, level)
			if err != nil {
				return err
			}
			defer func() { _ = log.Sync() }() // it fails only if nobody reads the log
			return daemon.Run(ctx, daemon.Options{Flags: a.flags, Version: a.version, Log: log, Hangups: hangups})
		},
	}
	cmd.Flags().StringVar(&format, "log-format", "text", "`FORMAT` of the log: text or json")
	cmd.Flags().StringVar(&level, "log-level", "info", "least `LEVEL` to log: debug, info, warn or error")
	return with(cmd, a.configFlags, a.interfaceFlag)
}

func newLog(format, levelName string) (*zap.Logger, error) {
	level, err := zapcore.ParseLevel(levelName)
	switch {
	case err != nil:
		return nil, fmt.Errorf("--log-level: %q is not one of debug, info, warn, error", levelName)
	case format == "text":
		return view.NewTextLog(os.Stderr, level), nil
	case format == "json":
		return view.NewJSONLog(os.Stderr, level), nil
	default:
		return nil, fmt.Errorf("--log-format: %q is neither text nor json", format)
	}
}
