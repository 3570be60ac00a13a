package proxy

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"sync"

	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/plan"
)

// An edit changes an answer of the agent's.
type edit func(body []byte) (edited []byte, changed bool)

// edited passes a read on, and edits the answer.
func (x exchange) edited(edit edit) roundTrip {
	return func(req *http.Request) (*http.Response, error) {
		resp, err := x.agent.Shared.RoundTrip(req)
		if !taken(resp) {
			return resp, err
		}
		answer, err := buffered(resp)
		if err != nil {
			return nil, err
		}
		shown, err := translate(answer, resp.Header.Get("Content-Encoding") == "gzip", edit)
		if err != nil {
			return nil, err
		}
		resp.Body = io.NopCloser(bytes.NewReader(shown))
		if len(shown) != len(answer) {
			resp.ContentLength = int64(len(shown))
			resp.Header.Set("Content-Length", strconv.Itoa(len(shown)))
		}
		return resp, nil
	}
}

// translate keeps an answer's encoding. One that edit leaves alone stays byte for byte.
func translate(answer []byte, zipped bool, edit edit) (shown []byte, err error) {
	body := answer
	if zipped {
		if body, err = gunzip(answer); err != nil {
			return nil, err
		}
	}
	shown, changed := edit(body)
	if !changed {
		return answer, nil
	}
	if bytes.HasPrefix(body, []byte("{\n")) { // as with ?pretty
		var indented bytes.Buffer
		_ = json.Indent(&indented, shown, "", "    ") // it is JSON of our own making
		shown = append(indented.Bytes(), '\n')
	}
	if zipped {
		shown = gzipped(shown)
	}
	return shown, nil
}

func (v view) edit(body []byte) ([]byte, bool) {
	var listed definition.Body
	if v.treatment == plan.AsItIs || json.Unmarshal(body, &listed) != nil {
		return body, false
	}
	if changed := v.show(listed); v.treatment == plan.Outdated {
		definition.ShowOutdated(listed)
	} else if !changed {
		return body, false
	}
	edited, err := json.Marshal(listed)
	return edited, err == nil
}

func (x exchange) showServices(body []byte) ([]byte, bool) {
	prompt := x.resemblance != unlike && !x.Store.TrustsNomad()
	return editList(body, func(id string, service []byte) ([]byte, bool) {
		view := x.viewOf(id)
		if prompt && view.promptsNomad {
			// One is enough. The order is random, so it is not always one that Nomad has forgotten.
			prompt, view.treatment = false, plan.Outdated
		}
		if view.treatment == plan.Hidden {
			return nil, true
		}
		return view.edit(service)
	})
}

func (x exchange) showChecks(body []byte) ([]byte, bool) {
	return editList(body, func(id string, check []byte) ([]byte, bool) {
		var of struct{ ServiceID string }
		return nil, !definition.IsMaintenance(id) && json.Unmarshal(check, &of) == nil && x.viewOf(of.ServiceID).treatment >= plan.ChecksHidden
	})
}

// editList edits each item of a JSON object. An item that is changed to nil is left out.
func editList(body []byte, edit func(id string, item []byte) ([]byte, bool)) (edited []byte, changed bool) {
	var list map[string]json.RawMessage
	if json.Unmarshal(body, &list) != nil {
		return body, false
	}
	for id, item := range list {
		if item, differs := edit(id, item); differs && item == nil {
			delete(list, id)
			changed = true
		} else if differs {
			list[id], changed = item, true
		}
	}
	if !changed {
		return body, false
	}
	edited, err := json.Marshal(list)
	return edited, err == nil
}

// buffered reads a response's body, and leaves it to be read again.
func buffered(resp *http.Response) ([]byte, error) {
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return body, err
}

func gunzip(zipped []byte) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(zipped))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(reader)
}

// A new gzip.Writer costs more than a call to the agent.
var zippers = sync.Pool{New: func() any {
	writer, _ := gzip.NewWriterLevel(nil, gzip.HuffmanOnly) // the level is a valid one
	return writer
}}

func gzipped(plain []byte) []byte {
	var out bytes.Buffer
	writer := zippers.Get().(*gzip.Writer)
	defer zippers.Put(writer)
	writer.Reset(&out)
	_, _ = writer.Write(plain) // a bytes.Buffer takes everything
	_ = writer.Close()
	return out.Bytes()
}
