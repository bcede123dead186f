package format

import (
	"fmt"
	"regexp"

	"github.com/oklog/ulid/v2"

	"github.com/gorm-idgen/idgen/internal/uuidgen"
)

// An Encoding is the codec of a 128-bit id in a text field.
type Encoding struct {
	Name string
	Text func(uuidgen.Key) string
	// TextOnly says that the 16 bytes alone would lose something that the tag asks for.
	TextOnly bool
}

// The encodings that take no setting.
var (
	UUID = Encoding{Name: "a UUID", Text: func(k uuidgen.Key) string { return k.Hex(true) }}
	Hex  = Encoding{Name: "format=hex", Text: func(k uuidgen.Key) string { return k.Hex(false) }, TextOnly: true}
	ULID = Encoding{Name: "a ULID", Text: func(k uuidgen.Key) string {
		return k.Keep(appendBase32(make([]byte, 0, ulid.EncodedSize), k))
	}}
)

// typePrefix is the rule of version 0.3.0 of the TypeID specification.
var typePrefix = regexp.MustCompile(`^([a-z]([a-z_]{0,61}[a-z])?)?$`)

// TypeID returns the encoding of TypeIDs with a prefix, which may be empty.
func TypeID(prefix string) (Encoding, error) {
	if !typePrefix.MatchString(prefix) {
		return Encoding{}, fmt.Errorf("prefix=%s is not up to 63 lower-case letters and underscores, with a letter at each end", prefix)
	}
	if prefix != "" {
		prefix += "_"
	}
	return Encoding{Name: "a TypeID", TextOnly: true, Text: func(k uuidgen.Key) string {
		text := appendBase32(append(make([]byte, 0, 96), prefix...), k)
		for i := len(prefix); i < len(text); i++ {
			text[i] |= 'a' - 'A' // lower case; digits have this bit already
		}
		return k.Keep(text)
	}}, nil
}

// appendBase32 needs room in dst.
func appendBase32(dst []byte, k uuidgen.Key) []byte {
	var id ulid.ULID
	k.Append(id[:0])
	_ = id.MarshalTextTo(dst[len(dst):][:ulid.EncodedSize]) // it fails only for a buffer of another size
	return dst[:len(dst)+ulid.EncodedSize]
}
