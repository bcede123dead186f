package catalog

import (
	"regexp"
	"strings"
)

// Name is the name of a table. Schema is empty for the connection's own.
type Name struct{ Schema, Table string }

// AnySchema is the Name.Schema that matches all schemas. No database allows it as a name.
const AnySchema = "\x00"

const identifier = "(`[^`]+`|\"[^\"]+\"|[^\\s.`\"]+)"

var (
	qualifiedName = regexp.MustCompile(`^\s*(?:` + identifier + `\.)*` + identifier)
	// As in sales7, sales_07, sales_2024_01, sales-2024q1, sales_p202401 and sales_y2024m01.
	shardSuffix = regexp.MustCompile(`(?i)(?:[_-]+[a-z]?)?\d+(?:[_-]*[a-z]?\d+)*$`)
)

// ParseName reads a name as SQL has it: quoted or not, and perhaps with an alias after it.
func ParseName(text string) Name {
	parts := qualifiedName.FindStringSubmatch(text)
	if parts == nil {
		return Name{Table: text}
	}
	return Name{strings.Trim(parts[1], "`\""), strings.Trim(parts[2], "`\"")}
}

// TrimSuffix returns the name without a number or a date at the end, which is the base name of its siblings.
func (n Name) TrimSuffix() Name { return Name{trimSuffix(n.Schema), trimSuffix(n.Table)} }

func trimSuffix(name string) string {
	if at := shardSuffix.FindStringIndex(name); at != nil && at[0] > 0 {
		return name[:at[0]]
	}
	return name
}

// hasBaseName minds no case, since most databases do not, and one table too many only costs a gap.
func (n Name) hasBaseName(baseName Name) bool {
	own := n.TrimSuffix()
	return strings.EqualFold(own.Table, baseName.Table) && (baseName.Schema == "" || baseName.Schema == AnySchema || baseName.Schema == n.Schema || strings.EqualFold(own.Schema, baseName.Schema))
}

// IsShardOf reports whether name is table with a number or a date at the end. Both are unquoted, and may have a schema.
func IsShardOf(name, table string) bool {
	split := func(text string) Name {
		dot := strings.LastIndexByte(text, '.')
		return Name{text[:max(dot, 0)], text[dot+1:]}
	}
	shard := split(name)
	return shard.TrimSuffix() == split(table).TrimSuffix() && shard.TrimSuffix() != shard
}
