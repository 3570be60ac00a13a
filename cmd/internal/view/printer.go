// Package view writes for people and for scripts. Text from outside never reaches a terminal as it came.
package view

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/term"
	"golang.org/x/text/width"
)

// A style is an ANSI graphic rendition.
type style string

const (
	plain  style = ""
	bold   style = "1"
	faint  style = "2"
	red    style = "31"
	green  style = "32"
	yellow style = "33"
)

// A span is text in one style.
type span struct {
	style style
	text  string
}

// A Printer writes to one stream.
type Printer struct {
	out              io.Writer
	terminal, colour bool
	// progress says that the last line is to be written over.
	progress bool
}

// NewPrinter uses colour if out is a terminal that wants it.
func NewPrinter(out io.Writer) *Printer {
	file, isFile := out.(*os.File)
	terminal := isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
	return &Printer{out: out, terminal: terminal, colour: terminal && os.Getenv("NO_COLOR") == ""}
}

// escape spells out whatever is not printable, line breaks included.
func escape(text string) string {
	var out strings.Builder
	for _, r := range text { // a byte that is not UTF-8 comes as U+FFFD
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

func (p *Printer) paint(s span) string {
	if !p.colour || s.style == plain || s.text == "" {
		return escape(s.text)
	}
	return "\x1b[" + string(s.style) + "m" + escape(s.text) + "\x1b[0m"
}

func (p *Printer) line(spans ...span) {
	var line strings.Builder
	if p.progress {
		line.WriteString("\r\x1b[K")
		p.progress = false
	}
	for _, s := range spans {
		line.WriteString(p.paint(s))
	}
	fmt.Fprintln(p.out, strings.TrimRight(line.String(), " "))
}

// Linef writes one line.
func (p *Printer) Linef(format string, args ...any) {
	p.line(span{plain, fmt.Sprintf(format, args...)})
}

// Error writes err, which may have several lines.
func (p *Printer) Error(err error) {
	for line := range strings.SplitSeq(err.Error(), "\n") {
		p.line(span{red, line})
	}
}

// table aligns rows, and leaves out a column that has nothing but its heading.
// text/tabwriter would count colours as text, and wide characters as narrow.
func (p *Printer) table(headings []string, rows [][]span) {
	if len(rows) == 0 {
		return
	}
	header, widths := make([]span, len(headings)), make([]int, len(headings))
	for i, heading := range headings {
		header[i] = span{bold, heading}
		for _, row := range rows {
			if row[i].text != "" {
				widths[i] = max(widths[i], columns(heading), columns(row[i].text))
			}
		}
	}
	if headings[0] != "" {
		rows = append([][]span{header}, rows...)
	}
	for _, row := range rows {
		var spans []span
		for i, cell := range row {
			if widths[i] > 0 {
				spans = append(spans, cell, span{plain, strings.Repeat(" ", widths[i]-columns(cell.text)+2)})
			}
		}
		p.line(spans...)
	}
}

// columns is how wide text is on a terminal.
func columns(text string) (n int) {
	for _, r := range escape(text) {
		switch kind := width.LookupRune(r).Kind(); {
		case unicode.Is(unicode.Mn, r):
		case kind == width.EastAsianWide || kind == width.EastAsianFullwidth:
			n += 2
		default:
			n++
		}
	}
	return n
}

// JSON writes value for a script. It escapes the control characters that JSON itself allows, too.
func (p *Printer) JSON(value any) error {
	var encoded, safe strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	for _, r := range encoded.String() {
		if r == '\n' || unicode.IsGraphic(r) && r != utf8.RuneError {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	_, err := io.WriteString(p.out, safe.String())
	return err
}

// Count writes n with its noun.
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
