package plan

import (
	"github.com/readdress/readdress/registrar/internal/consul"
)

// expectation returns what the last look before a write must find unchanged.
func (s *service) expectation(a action) (expect consul.Expectation) {
	seen := s.seen
	if s.declared != nil { // our own block has the last word, except on others' checks
		for _, c := range s.declared.guests.Checks {
			if file, isStored := seen.stamps[CheckKey(c.ID)]; isStored && a.write.Send[c.ID] {
				expect.Files = append(expect.Files, file)
			}
		}
		return expect
	}
	if seen.hasUnstoredCheck && !s.memory.Record.Proxied {
		expect.Checks = a.want.Checks
	}
	if a.write.WithSidecar && len(a.write.DropChecks) > 0 && !seen.listsChecksOf(a.want.Sidecar.ID) {
		expect.Checkless = a.want.Sidecar.ID
	}
	if seen.source != fromDataDir || expect.Checkless != "" {
		expect.Services = seen.live.Parts()
	}
	for k, file := range seen.stamps {
		if expect.Files = append(expect.Files, file); a.write.Register && s.replacesOwners(k, a.write) {
			expect.Replaces = append(expect.Replaces, file)
		}
	}
	return expect
}

// replacesOwners reports that w replaces the file of k. Our copies of the agent's own definitions don't count: a reload removes those, and no owner.
func (s *service) replacesOwners(k Key, w consul.Write) bool {
	if k.IsCheck() {
		return w.Send[k.ID()] && s.memory.Record.Made[k.ID()] == ""
	}
	return (k == s.key || w.WithSidecar) && s.seen.file == ""
}
