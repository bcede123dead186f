package uuidgen

import (
	"encoding/binary"
	"encoding/hex"

	"github.com/google/uuid"
)

// Key is a 128-bit id, as two big-endian words.
type Key struct{ high, low uint64 }

// KeyOf converts a UUID.
func KeyOf(id uuid.UUID) Key {
	return Key{high: binary.BigEndian.Uint64(id[:]), low: binary.BigEndian.Uint64(id[8:])}
}

// Append appends the 16 bytes to dst.
func (k Key) Append(dst []byte) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(dst, k.high), k.low)
}

// Hex returns the 32 hex digits, with or without the four hyphens of a UUID.
func (k Key) Hex(hyphens bool) string {
	var id uuid.UUID
	k.Append(id[:0])
	if hyphens {
		return id.String()
	}
	return hex.EncodeToString(id[:])
}

// Keep returns a copy of text as a string.
func (Key) Keep(text []byte) string { return string(text) }
