// Package addressfile is the file among Consul's own that gives the agent its address.
package addressfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"
)

// maxSize is far above what any list of servers takes.
const maxSize = 64 << 10

// A File holds nothing but addresses, under Consul's own keys. A zero field leaves Consul's setting as it is.
type File struct {
	Advertise        netip.Addr       `json:"advertise_addr,omitzero"`
	AdvertiseIPv4    netip.Addr       `json:"advertise_addr_ipv4,omitzero"`
	AdvertiseIPv6    netip.Addr       `json:"advertise_addr_ipv6,omitzero"`
	AdvertiseWAN     netip.Addr       `json:"advertise_addr_wan,omitzero"`
	AdvertiseWANIPv4 netip.Addr       `json:"advertise_addr_wan_ipv4,omitzero"`
	AdvertiseWANIPv6 netip.Addr       `json:"advertise_addr_wan_ipv6,omitzero"`
	Bind             netip.Addr       `json:"bind_addr,omitzero"`
	Gossip           netip.Addr       `json:"serf_lan,omitzero"`
	Client           List             `json:"client_addr,omitempty"`
	Listeners        Listeners        `json:"addresses,omitzero"`
	RetryJoin        []netip.AddrPort `json:"retry_join,omitempty"`
}

// Listeners holds the addresses of each API, where they are not File.Client.
type Listeners struct {
	DNS     List `json:"dns,omitempty"`
	HTTP    List `json:"http,omitempty"`
	HTTPS   List `json:"https,omitempty"`
	GRPC    List `json:"grpc,omitempty"`
	GRPCTLS List `json:"grpc_tls,omitempty"`
}

// A List is addresses as Consul takes them: one string, with spaces between.
type List []netip.Addr

// MarshalText implements encoding.TextMarshaler.
func (l List) MarshalText() (text []byte, err error) {
	for _, addr := range l {
		text = append(addr.AppendTo(text), ' ')
	}
	return bytes.TrimSpace(text), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (l *List) UnmarshalText(text []byte) error {
	*l = nil
	for word := range bytes.FieldsSeq(text) {
		addr, err := netip.ParseAddr(string(word))
		if err != nil {
			return err
		}
		*l = append(*l, addr)
	}
	return nil
}

func (f *File) lists() []*List {
	l := &f.Listeners
	return []*List{&f.Client, &l.DNS, &l.HTTP, &l.HTTPS, &l.GRPC, &l.GRPCTLS}
}

// Read returns the zero File if there is none. It refuses one that holds anything else than a File does.
func Read(path string) (f File, err error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a named pipe must not hold us up
	if errors.Is(err, fs.ErrNotExist) {
		return f, nil
	} else if err != nil {
		return f, err
	}
	defer file.Close()
	decoder := json.NewDecoder(io.LimitReader(file, maxSize))
	decoder.DisallowUnknownFields()
	// The decoder's own message could quote a token.
	if err := decoder.Decode(&f); err != nil && !errors.Is(err, io.EOF) {
		return File{}, fmt.Errorf("%s holds more than addresses, so it is not readdress's to replace", path)
	}
	return f, nil
}

// Write replaces the file atomically.
func Write(path string, f File) error {
	data, err := f.encode()
	if err != nil {
		return err
	}
	if _, err := Read(path); err != nil {
		return err
	}
	// The temporary file's name ends in digits, so Consul never loads it.
	err = renameio.WriteFile(path, data, 0o644, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o644))
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return fmt.Errorf("writing %s: %w", path, errno)
	}
	return err
}

func (f File) encode() ([]byte, error) {
	data, err := json.MarshalIndent(f, "", "  ")
	switch {
	case err != nil:
		return nil, err
	case !f.Advertise.IsGlobalUnicast():
		return nil, errors.New("advertise_addr is no address that other hosts can reach")
	case bytes.Contains(data, []byte("%")): // a zone is free text, in which Consul would find a template
		return nil, errors.New("an address has a zone")
	}
	for _, list := range f.lists() {
		for _, addr := range *list {
			if addr.Unmap().IsUnspecified() {
				return nil, errors.New("the agent's API would be opened on all addresses")
			}
		}
	}
	return append(data, '\n'), nil
}

// Remove deletes the file, if it is there.
func Remove(path string) error {
	if _, err := Read(path); err != nil {
		return err
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
