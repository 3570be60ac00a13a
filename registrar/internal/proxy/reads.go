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
)

// view passes a read on, and lets edit change the answer. An answer that edit leaves alone stays byte for byte.
func (x exchange) view(edit func(body []byte) (edited []byte, changed bool)) roundTrip {
	return func(req *http.Request) (*http.Response, error) {
		resp, err := x.agent.Shared.RoundTrip(req)
		if !taken(resp) {
			return resp, err
		}
		body, err := buffered(resp)
		zipped := resp.Header.Get("Content-Encoding") == "gzip"
		if err == nil && zipped {
			body, err = gunzip(body)
		}
		if err != nil {
			return nil, err
		}
		edited, changed := edit(body)
		if !changed {
			return resp, nil
		}
		if bytes.HasPrefix(body, []byte("{\n")) { // as with ?pretty
			var indented bytes.Buffer
			_ = json.Indent(&indented, edited, "", "    ") // it is JSON of our own making
			edited = append(indented.Bytes(), '\n')
		}
		if zipped {
			edited = gzipped(edited)
		}
		resp.Body, resp.ContentLength = io.NopCloser(bytes.NewReader(edited)), int64(len(edited))
		resp.Header.Set("Content-Length", strconv.Itoa(len(edited)))
		return resp, nil
	}
}

func (x exchange) showService(id string, body []byte) ([]byte, bool) {
	var listed definition.Body
	if x.ledger.Treatment(id) == AsItIs || json.Unmarshal(body, &listed) != nil || !x.ledger.Show(id, listed) {
		return body, false
	}
	edited, err := json.Marshal(listed)
	return edited, err == nil
}

func (x exchange) showServices(body []byte) ([]byte, bool) {
	return editList(body, func(id string, service []byte) ([]byte, bool) {
		if x.ledger.Treatment(id) == Hidden {
			return nil, true
		}
		return x.showService(id, service)
	})
}

func (x exchange) showChecks(body []byte) ([]byte, bool) {
	return editList(body, func(id string, check []byte) ([]byte, bool) {
		var of struct{ ServiceID string }
		return nil, !definition.IsMaintenance(id) && json.Unmarshal(check, &of) == nil && x.ledger.Treatment(of.ServiceID) >= ChecksHidden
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
