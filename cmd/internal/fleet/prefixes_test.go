package fleet

import (
	"math/rand/v2"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParsePrefixes(t *testing.T) {
	for word, want := range map[string]string{
		"10.1.0.0/16":         "10.1.0.0/16",
		"10.1.2.3/16":         "10.1.0.0/16",
		"10.1.2.3":            "10.1.2.3/32",
		"10.1.0.0/16\r":       "10.1.0.0/16",
		"2001:DB8::/32":       "2001:db8::/32",
		"::ffff:10.1.0.0/112": "10.1.0.0/16",
	} {
		got, err := ParsePrefixes([]string{word})
		require.NoError(t, err)
		assert.Equal(t, want, got[0].String())
	}
	for _, word := range []string{"", "eth0", "10.1", "10.1.0.0/33", "10.1.0.0/16,10.2.0.0/16", "fe80::1%eth0"} {
		_, err := ParsePrefixes([]string{"10.0.0.0/8", word})
		assert.ErrorContains(t, err, `"`+word+`" is not a prefix`)
	}
	_, err := ParsePrefixes(make([]string, maxPrefixes+1))
	assert.ErrorContains(t, err, "too many")
}

// An address that the pattern missed would let `fleet` exit 0 too early.
func TestThePatternMissesNoSpellingAndIsExactForIPv4(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	address := func(size int) netip.Addr {
		raw := make([]byte, size)
		for i := range raw {
			raw[i] = []byte{0, 0, 1, 10, 100, byte(random.Uint32())}[random.IntN(6)]
		}
		addr, _ := netip.AddrFromSlice(raw)
		return addr
	}
	for range 500 {
		for _, size := range []int{4, 16} {
			inside := address(size)
			prefixes := Prefixes{netip.PrefixFrom(inside, random.IntN(8*size+1)).Masked()}
			pattern := regexp.MustCompile(prefixes.pattern())
			spellings := []string{inside.String(), strings.ToUpper(inside.StringExpanded())}
			if inside.Is4() {
				spellings = append(spellings, "::ffff:"+inside.String())
				other := address(size).String()
				require.Equal(t, prefixes.contain(other), pattern.MatchString(other), "%s in %s", other, prefixes)
			}
			for _, spelling := range spellings {
				require.True(t, prefixes.contain(spelling) && pattern.MatchString(spelling), "%s in %s", spelling, prefixes)
			}
		}
	}
}
