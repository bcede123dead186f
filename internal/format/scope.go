package format

import (
	"net/url"
	"strings"

	"gorm.io/gorm/schema"
)

// SchemaMark starts the text of a scope that includes the schema. Escaping keeps it out of any other name.
const SchemaMark = "@"

// Scope is the option scope. The text of a composite one is its escaped parts with slashes between them,
// as in "@acme/7/A", so different combinations never have one text.
type Scope struct {
	Fields []*schema.Field
	// HasSchema says that the schema of the table is the first part.
	HasSchema bool
}

// ScopeValue is the input of a row whose scope is composite.
type ScopeValue struct {
	Text string
	// BinaryFields has the bit 1<<i if the driver gets Scope.Fields[i] as bytes.
	BinaryFields uint8
}

// IsSet reports whether the tag has a scope.
func (s Scope) IsSet() bool { return s.HasSchema || len(s.Fields) > 0 }

// IsComposite reports whether the text of the scope is anything but the value of one field.
func (s Scope) IsComposite() bool { return s.HasSchema || len(s.Fields) > 1 }

// Join returns the text of a scope. values are those of Fields.
func (s Scope) Join(schemaName string, values []string) string {
	if !s.IsComposite() {
		return strings.Join(values, "")
	}
	var parts []string
	if s.HasSchema {
		parts = append(parts, SchemaMark+url.QueryEscape(schemaName))
	}
	for _, value := range values {
		parts = append(parts, url.QueryEscape(value))
	}
	return strings.Join(parts, "/")
}

// Split reverses Join.
func (s Scope) Split(text string) (schemaName string, values []string) {
	if !s.IsComposite() {
		return "", []string{text}[:len(s.Fields)]
	}
	values = splitScope(text)
	if s.HasSchema {
		return values[0], values[1:]
	}
	return "", values
}

func splitScope(text string) []string {
	parts := strings.Split(strings.TrimPrefix(text, SchemaMark), "/")
	for i, part := range parts {
		parts[i], _ = url.QueryUnescape(part) // Join has escaped it
	}
	return parts
}

// PrintCompositeScope makes <scope> print the parts of a composite scope with dashes between them.
func (t *Template) PrintCompositeScope() {
	for _, pieces := range [][]piece{t.before, t.after} {
		for i := range pieces {
			pieces[i].isComposite = true
		}
	}
}
