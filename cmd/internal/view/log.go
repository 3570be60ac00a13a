package view

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// NewJSONLog returns a log with one object a line. Like NewTextLog's, it never waits for out, and must be synced at the end.
func NewJSONLog(out io.Writer, level zapcore.Level) *zap.Logger {
	encoding := zap.NewProductionEncoderConfig()
	encoding.EncodeTime, encoding.EncodeDuration = zapcore.RFC3339NanoTimeEncoder, zapcore.StringDurationEncoder
	lines := &lineQueue{out: out}
	return lines.reportingTo(zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(encoding), lines, level)))
}

// NewTextLog returns a log for people, with key=value fields. zap's own console format has them as JSON.
func NewTextLog(out io.Writer, level zapcore.Level) *zap.Logger {
	printer, lines := NewPrinter(out), &lineQueue{out: out}
	printer.out = lines
	return lines.reportingTo(zap.New(textCore{LevelEnabler: level, mu: new(sync.Mutex), printer: printer, lines: lines}))
}

type textCore struct {
	zapcore.LevelEnabler
	mu      *sync.Mutex // guards printer
	printer *Printer
	lines   *lineQueue
	fields  []zap.Field
}

var levelStyles = map[zapcore.Level]style{zap.DebugLevel: faint, zap.WarnLevel: yellow, zap.ErrorLevel: red}

func (c textCore) With(fields []zap.Field) zapcore.Core {
	c.fields = slices.Concat(c.fields, fields)
	return c
}

func (c textCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if c.Enabled(entry.Level) {
		return checked.AddCore(entry, c)
	}
	return checked
}

func (c textCore) Write(entry zapcore.Entry, fields []zap.Field) error {
	spans := []span{
		{faint, entry.Time.Format("2006-01-02 15:04:05.000 ")},
		{levelStyles[entry.Level], fmt.Sprintf("%-5s ", entry.Level.CapitalString())},
		{bold, entry.Message},
		{plain, " "},
	}
	for _, field := range slices.Concat(c.fields, fields) {
		encoded := zapcore.NewMapObjectEncoder()
		field.AddTo(encoded)
		for _, key := range slices.Sorted(maps.Keys(encoded.Fields)) {
			spans = append(spans, span{faint, " " + key + "="}, span{plain, logValue(encoded.Fields[key])})
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.printer.line(spans...)
	return nil
}

func (c textCore) Sync() error { return c.lines.Sync() }

func logValue(value any) string {
	if d, ok := value.(time.Duration); ok {
		value = rounded(d)
	}
	text := fmt.Sprint(value)
	if text == "" || strings.ContainsAny(text, ` ="`) || escape(text) != text {
		return strconv.Quote(text)
	}
	return text
}
