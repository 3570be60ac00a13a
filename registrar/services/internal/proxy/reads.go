package proxy

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/services/internal/plan"
)

// An edit changes an answer of the agent's.
type edit func(body []byte) (edited []byte, changed bool)

// edited passes a read on, and edits the answer.
func (x exchange) edited(edit edit) roundTrip {
	return func(req *http.Request) (*http.Response, error) {
		resp, err := x.agent.Shared.RoundTrip(req)
		if !isOK(resp) {
			return resp, err
		}
		answer, err := buffered(resp)
		if err != nil {
			return nil, err
		}
		shown, err := applyEdit(answer, resp.Header.Get("Content-Encoding") == "gzip", edit)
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

// applyEdit keeps an answer's encoding. One that edit leaves alone stays byte for byte.
func applyEdit(answer []byte, zipped bool, edit edit) (shown []byte, err error) {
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

// A view is how one service is shown to its owner.
type view struct {
	treatment plan.Treatment
	// promptsNomad says that the service may be shown as Outdated, to see whether the caller is Nomad.
	promptsNomad bool
	// show changes the service as the agent lists it into what its owner registered.
	show func(listed definition.Body) (changed bool)
}

// viewOf returns the view of a service. A sidecar goes by what is remembered of its parent.
func (x exchange) viewOf(id string) view {
	k := plan.ServiceKey(id)
	past, moving := x.Store.PastOf(k)
	m, isKnown := past.Memory[k]
	if !isKnown {
		if m, isKnown = past.Memory[k.Family()]; !isKnown {
			return view{}
		}
		k = k.Family()
	}
	isSidecar := k.ID() != id
	return view{
		treatment:    m.Treatment(id, moving, time.Now()),
		promptsNomad: m.PromptsNomad(id),
		show: func(listed definition.Body) bool {
			return definition.Show(listed, isSidecar, past.Host.Shown(m.Record.Ties))
		},
	}
}

func (v view) edit(body []byte) ([]byte, bool) {
	var listed definition.Body
	if v.treatment == plan.AsItIs || json.Unmarshal(body, &listed) != nil {
		return body, false
	}
	changed := v.show(listed)
	if v.treatment == plan.Outdated {
		definition.ShowOutdated(listed)
	} else if !changed {
		return body, false
	}
	edited, err := json.Marshal(listed)
	return edited, err == nil
}

// showServices edits the list of services, so that each is as its owner registered it.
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

// showChecks leaves out our barriers, and the checks that their owner is to register again. It shows Nomad the status from before
// our restart of the agent until a check has run again, or check_restart would restart a healthy task.
func (x exchange) showChecks(body []byte) ([]byte, bool) {
	if !bytes.Contains(body, []byte(definition.BarrierPrefix)) && !x.Store.EditsChecks() {
		return body, false // as nearly always, and so not worth parsing
	}
	return editList(body, func(id string, listed []byte) ([]byte, bool) {
		if definition.IsBarrier(id) {
			return nil, true
		}
		var check consul.Check
		if definition.IsMaintenance(id) || json.Unmarshal(listed, &check) != nil {
			return nil, false
		}
		if x.viewOf(check.ServiceID).treatment >= plan.ChecksHidden {
			return nil, true
		}
		before := x.Store.StatusBefore(check)
		var whole definition.Body
		if before == "" || !plan.IsNomads(check.ServiceID) || json.Unmarshal(listed, &whole) != nil {
			return nil, false
		}
		whole["Status"] = before
		edited, err := json.Marshal(whole)
		return edited, err == nil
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
