package view

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
)

func TestALogThatIsNotReadDropsLinesAndSaysHowMany(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		log := NewJSONLog(writer, zap.InfoLevel)
		log.Info("first")
		synctest.Wait()
		for range 10 {
			log.Info("long", zap.String("text", strings.Repeat("x", maxQueued/4)))
		}
		require.Error(t, log.Sync())

		go func() { writer.CloseWithError(log.Sync()) }()
		read, err := io.ReadAll(reader)
		require.NoError(t, err)
		require.Equal(t, 4, strings.Count(string(read), `"long"`))
		require.Contains(t, string(read), `not read","lines":6}`)
	})
}
