package uuidgen

import (
	"iter"
	"math"
	"math/rand/v2"
	"strings"
)

// maxSharedBytes limits the memory that one retained id keeps alive.
const maxSharedBytes = 512

// NanoID is a format of random text: a prefix, and size characters of an alphabet.
type NanoID struct {
	Prefix string
	Size   int

	alphabet string
	// characters maps a random byte to a character. The bytes above the last whole multiple of the
	// alphabet's length map to zero and are rejected, since they would cause modulo bias.
	characters [256]byte
}

// NewNanoID returns a format. alphabet consists of distinct printable ASCII characters, and an id has at most
// maxSharedBytes.
func NewNanoID(prefix, alphabet string, size int) *NanoID {
	n := &NanoID{Prefix: prefix, Size: size, alphabet: alphabet}
	copy(n.characters[:], strings.Repeat(alphabet, len(n.characters)/len(alphabet)))
	return n
}

// CountBits returns the entropy of an id.
func (n *NanoID) CountBits() float64 { return float64(n.Size) * math.Log2(float64(len(n.alphabet))) }

// CountFoldedBits returns the collision entropy of an id under a case-insensitive comparison.
func (n *NanoID) CountFoldedBits() float64 {
	folded, equalPairs := strings.ToLower(n.alphabet), 0
	for _, character := range folded {
		equalPairs += strings.Count(folded, string(character))
	}
	return float64(n.Size) * math.Log2(float64(len(folded)*len(folded))/float64(equalPairs))
}

// Generate returns ids from random without end. Up to expectedCount of them share one allocation.
func (n *NanoID) Generate(random *rand.ChaCha8, expectedCount int) iter.Seq[string] {
	return func(yield func(string) bool) {
		var buffer [maxSharedBytes + 8]byte // fill can write one word past its end
		length := len(n.Prefix) + n.Size
		end := length * max(1, min(expectedCount, maxSharedBytes/length))
		for {
			n.fill(buffer[:], end, random)
			for start := 0; start < end; start += length {
				copy(buffer[start:], n.Prefix)
			}
			for text := string(buffer[:end]); text != ""; text = text[length:] {
				if !yield(text[:length]) {
					return
				}
			}
		}
	}
}

// fill writes random characters to buffer[:end].
func (n *NanoID) fill(buffer []byte, end int, random *rand.ChaCha8) {
	for i := 0; i < end; {
		word := random.Uint64()
		for range 8 {
			character := n.characters[byte(word)]
			buffer[i] = character
			if character != 0 {
				i++
			}
			word >>= 8
		}
	}
}
