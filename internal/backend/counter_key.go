package backend

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"strings"
)

// maxNameLength leaves room for "table=" in a column of 128 characters.
const maxNameLength = 122

// CounterKey identifies one counter of a store.
type CounterKey struct {
	Prefix, Period, Scope string
	HasScope              bool // the empty text is a scope too
	IsComposite           bool // Scope is the text of format.Scope.Join, which is escaped already
}

// String returns the stored name, such as "invoice,period=2027-01,scope=7". A prefix has no comma.
func (k CounterKey) String() string { return k.FormatStem() + k.EncodeScope() }

// FormatStem returns the stored name without the scope's value.
func (k CounterKey) FormatStem() string {
	name := k.Prefix
	if k.Period != "" {
		name += ",period=" + k.Period
	}
	if k.HasScope {
		name += ",scope="
	}
	return name
}

// EncodeScope escapes the scope as in a URL, or hashes it if the name would be too long.
func (k CounterKey) EncodeScope() string {
	escaped, mark := k.Scope, ""
	if !k.IsComposite {
		escaped = url.QueryEscape(k.Scope)
	}
	if len(k.FormatStem())+len(escaped) <= maxNameLength {
		return escaped
	}
	if strings.HasPrefix(escaped, "@") {
		mark = "@"
	}
	return fmt.Sprintf("%s#%.16x", mark, sha256.Sum256([]byte(k.Scope)))
}

// HasSchemaScope reports whether a stored name is that of a scope which includes the schema.
func HasSchemaScope(name string) bool { return strings.Contains(name, ",scope=@") }
