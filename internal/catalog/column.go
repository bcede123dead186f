package catalog

import (
	"database/sql/driver"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"gorm.io/gorm"

	"github.com/google/uuid"
)

// RowFilter says what the policies of row-level security keep from the account.
type RowFilter string

// The filters, as the catalog query names them.
const (
	NoFilter     RowFilter = ""
	FilterOnRows RowFilter = "hides_rows" // the table has pages, so it may have rows that a query does not return
	// Any other value is a filter on an empty table.
)

// Column is one column of a table.
type Column struct {
	Name          string
	Readable      bool      // the account may select it, in every row
	IsDenied      bool      // the account is known to lack the right to select it
	RowFilter     RowFilter // of its table
	AutoIncrement bool
	LeadsIndex    bool

	declared      string // the type, such as "varchar(20)" or "int(11) unsigned"
	typeName      string // the first word of declared
	length, scale int    // in the parentheses of declared, or zero
	collation     string // empty if the column has none, and on PostgreSQL if it is deterministic
	enforced      bool   // the database refuses or cuts what the type does not hold

	isNumberType, isTextType bool // matched once, since a scan asks for each scope and row
}

func (c Conn) column(r record) Column {
	maySelect := strings.Contains(r["privileges"], "select")
	column := Column{
		Name:          r["field"],
		Readable:      maySelect && r["row_security"] != "1",
		IsDenied:      !maySelect,
		RowFilter:     RowFilter(r["row_filter"]),
		AutoIncrement: strings.Contains(r["extra"], "auto_increment"),
		LeadsIndex:    r["is_indexed"] == "1",
		declared:      strings.ToLower(r["type"]),
		collation:     r["collation"],
		enforced:      c.SQL.EnforcesTypes,
	}
	parts := typeParts.FindStringSubmatch(column.declared)
	column.typeName = parts[1]
	column.isNumberType = numberType.MatchString(column.declared)
	column.isTextType = textType.MatchString(column.declared)
	column.length, _ = strconv.Atoi(parts[2])
	column.scale, _ = strconv.Atoi(parts[3])
	return column
}

var (
	textType   = regexp.MustCompile(`char|text|clob|binary|string`)
	numberType = regexp.MustCompile(`^(\w*int(eger|\d)?|numeric|decimal|double|real|float)\b`)
	typeParts  = regexp.MustCompile(`^(\w*)[a-z ]*(?:\((\d+)(?:,\s*(\d+))?\))?`) // name(length,scale)

	integerBits = map[string]int{"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "integer": 32}
	// mantissaBits has the floating-point types, which round larger integers.
	mantissaBits = map[string]int{"float": 24, "real": 24, "double": 53}
	// nonKeyTypes convert whatever they get, unless MySQL is in strict mode.
	nonKeyTypes = []string{"date", "datetime", "timestamp", "time", "year", "enum", "set"}
)

// HoldsNumbers reports whether the column stores the keys of a field as numbers.
func (c Column) HoldsNumbers(fieldHoldsText bool) bool {
	return c.isNumberType || !c.enforced && !c.isTextType && !fieldHoldsText
}

// HoldsText reports whether it stores them as text. A type such as uuid does neither.
func (c Column) HoldsText(fieldHoldsText bool) bool {
	return !c.HoldsNumbers(fieldHoldsText) && (c.isTextType || !c.enforced)
}

// IsPadded reports whether the column fills values up to its length.
func (c Column) IsPadded() bool {
	return c.enforced && slices.Contains([]string{"char", "character", "binary"}, c.typeName) && !strings.Contains(c.declared, "varying")
}

// IsDate reports whether the column has the type DATE.
func (c Column) IsDate() bool { return c.declared == "date" }

// ConvertScope returns the argument that finds a scope in the column.
func (c Column) ConvertScope(scope string, isBinary bool) driver.Value {
	if c.enforced && c.typeName == "binary" {
		return append([]byte(scope), make([]byte, max(c.length-len(scope), 0))...)
	}
	if isBinary {
		return []byte(scope)
	}
	if number, err := strconv.ParseInt(scope, 10, 64); err == nil && c.isNumberType {
		return number
	}
	return scope
}

// Limits is what a column can hold. A zero means no limit.
type Limits struct {
	Max  int64 // the largest number in an integer column
	Size int   // the characters in a text column
}

// GetLimits returns what the column can hold of numbers, or with isID of 128-bit ids.
func (c Column) GetLimits(isID bool) (limits Limits) {
	if !c.enforced {
		return limits
	}
	name, length, scale := c.typeName, c.length, c.scale
	switch bits := integerBits[name]; {
	case bits > 0 && strings.Contains(c.declared, "unsigned"):
		limits.Max = 1<<bits - 1
	case bits > 0:
		limits.Max = 1<<(bits-1) - 1
	case (name == "decimal" || name == "numeric") && length > scale && length-scale < 19:
		limits.Max = int64(math.Pow10(length-scale)) - 1
	case mantissaBits[name] > 0:
		limits.Max = 1 << mantissaBits[name]
	case length > 0 && strings.Contains(name, "char"), length > 0 && strings.Contains(name, "binary") && !isID: // CanStore covers the bytes of an id
		limits.Size = length
	}
	return limits
}

// IsUUID reports whether the column has the type uuid, which stores lower case with dashes.
func (c Column) IsUUID() bool { return c.enforced && c.declared == "uuid" }

// CanStore reports whether the column keeps a key such as sample unchanged. isID says that it is a 128-bit id.
func (c Column) CanStore(sample driver.Value, isID bool) bool {
	name, length := c.typeName, c.length
	text, _ := sample.(string)
	bytes, isBytes := sample.([]byte)
	sampleLength := len(text) + len(bytes)
	switch {
	case !c.enforced || sample == nil:
		return true
	case slices.Contains(nonKeyTypes, name):
		return false
	case c.isNumberType:
		return !isID && strings.Trim(text, "0123456789") == ""
	case c.IsUUID():
		return isBytes || uuid.Validate(text) == nil
	case !isID: // GetLimits covers the length of a number
		return true
	case name == "binary": // which pads with zero bytes
		return length == sampleLength
	case isBytes && (strings.HasPrefix(c.collation, "utf") || strings.HasPrefix(c.collation, "ascii")):
		return false
	case name == "varbinary", name == "char", name == "varchar":
		return length >= sampleLength
	}
	return true
}

// CheckInput refuses a value that the column would store as another. A counter is chosen by the
// column's equality, but a key that is computed from the value needs it in the stored spelling.
func (c Column) CheckInput(value driver.Value, needsStoredSpelling bool) error {
	text, isText := value.(string)
	if !isText || !c.enforced {
		return nil
	}
	if strings.Contains(c.typeName, "char") && c.length > 0 && utf8.RuneCountInString(strings.TrimRight(text, " ")) > c.length {
		return fmt.Errorf("%w: %.40q does not fit into its column of type %s", gorm.ErrInvalidData, text, c.declared)
	}
	if !needsStoredSpelling || !c.IsUUID() {
		return nil
	}
	if id, err := uuid.Parse(text); err == nil && id.String() != text {
		return fmt.Errorf("%w: its uuid column stores %q as %q, which would give another key (pass that spelling)", gorm.ErrInvalidData, text, id)
	}
	return nil
}

// String returns the type of the column.
func (c Column) String() string { return c.declared }
