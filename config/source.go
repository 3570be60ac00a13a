package config

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The limits of a configuration.
const (
	maxFileSize  = 1 << 20
	maxTotalSize = 4 << 20
	maxFiles     = 2000
	maxNesting   = 32
	maxServices  = 5000
	maxSelectors = 64
)

// A Source is the text of one file.
type Source struct {
	Path string `json:"path"`
	Text string `json:"text"`
}

func (s Source) parse() (node, error) {
	if strings.EqualFold(filepath.Ext(s.Path), ".json") || strings.HasPrefix(strings.TrimSpace(s.Text), "{") {
		return parseJSON(s)
	}
	return parseHCL(s)
}

// readSources reads a file, or a folder's files by name. On an error it returns what it could read too.
func readSources(path string) (sources []Source, err error) {
	paths, err := listFiles(path)
	total := 0
	for _, file := range paths {
		text, readErr := readText(file)
		if readErr != nil {
			err = readErr
			continue
		}
		if total += len(text); total > maxTotalSize {
			return sources, fmt.Errorf("%s: the files are larger than %d MiB in all", path, maxTotalSize>>20)
		}
		sources = append(sources, Source{file, text})
	}
	return sources, err
}

func listFiles(path string) ([]string, error) {
	if info, err := os.Stat(path); err != nil {
		return nil, err
	} else if !info.IsDir() {
		return []string{path}, nil
	}
	entries, err := os.ReadDir(path)
	var files []string
	for _, entry := range entries {
		file, extension := filepath.Join(path, entry.Name()), strings.ToLower(filepath.Ext(entry.Name()))
		if strings.HasPrefix(entry.Name(), ".") || extension != ".hcl" && extension != ".json" {
			continue
		}
		// A dangling link is listed, so that reading it is an error.
		if info, err := os.Stat(file); err != nil || info.Mode().IsRegular() {
			files = append(files, file)
		}
	}
	if len(files) > maxFiles {
		return nil, fmt.Errorf("%s: more than %d files", path, maxFiles)
	}
	return files, err
}

func readText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileSize+1))
	if len(text) > maxFileSize {
		return "", fmt.Errorf("%s: larger than %d MiB; split it into several files in a folder", path, maxFileSize>>20)
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)), err
}

var stateDirSetting = regexp.MustCompile(`(?mi)(?:^[ \t]*state_dir"?|"state_dir")\s*[=:]\s*("(?:[^"\\\n]|\\.)+")`)

// StateDir finds the state_dir that flags stand for, even in files that don't parse.
func StateDir(flags Flags) string {
	if flags.StateDir != "" {
		return absolute(".", flags.StateDir)
	}
	sources, _ := readSources(flags.Location()) // whatever can be read will do
	for _, source := range sources {
		if file, err := source.parse(); err == nil {
			if dir, err := file.child("state_dir").path(); err == nil {
				return dir
			}
		} else if match := stateDirSetting.FindStringSubmatch(source.Text); match != nil {
			if dir, err := strconv.Unquote(match[1]); err == nil {
				return absolute(filepath.Dir(source.Path), dir)
			}
		}
	}
	return absolute(".", DefaultStateDir())
}

// absolute resolves path from the folder base.
func absolute(base, path string) string {
	if !filepath.IsAbs(path) {
		path = filepath.Join(base, path)
	}
	if abs, err := filepath.Abs(path); err == nil {
		return abs
	}
	return path
}
