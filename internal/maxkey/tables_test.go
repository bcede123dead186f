package maxkey

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/format"
	"github.com/gorm-idgen/idgen/internal/testenv"
)

// newCodeColumn describes the column "code" of a text field, or of an integer field if number is nil.
func newCodeColumn(f *fixture, number *format.Number, limit int64) *Column {
	var option string
	if number != nil {
		verb, escape := "d", strings.NewReplacer("%", "%%").Replace
		if number.Base == 16 {
			verb = "X"
		}
		if number.Width > 0 {
			verb = fmt.Sprintf("0%d%s", number.Width, verb)
		}
		option = escape(number.Before) + "%" + verb + escape(number.After)
	}
	scheme, err := format.NewScheme(option, "", "")
	require.NoError(f, err)
	return &Column{Field: &schema.Field{DBName: "code"}, Scheme: scheme, HoldsText: number != nil, GetLimit: func(Key) int64 { return limit }}
}

func (f *fixture) findMaxKey(table string, column *Column, depth Depth) int64 {
	f.Helper()
	tables, err := ListTables(catalog.Connect(f.Context(), f.db.Dialector, f.db.ConnPool), column, catalog.ParseName(table).TrimSuffix())
	require.NoError(f, err)
	result, err := tables.FindMaxKeys([]Key{{}}, depth)
	require.NoError(f, err)
	return result.MaxKeys[Key{}]
}

func TestMaxKeyInText(t *testing.T) {
	runOnKinds(t, testenv.All, func(f *fixture) {
		for i, c := range []struct {
			number   format.Number
			keys     []string
			expected int64
		}{
			{format.Number{Before: "INV-", Width: 8, Base: 10}, []string{"INV-00000050", "INV-00000050-R", "INV-DRAFT", "INV-", "ORD-00000099"}, 50},
			{format.Number{Before: "C", Width: 3, Base: 10}, []string{"C999", "C1000", "C0000007"}, 1000},
			{format.Number{Base: 10}, []string{"9", "10", "1e5", "70000", "99999999999999999999999"}, 10},
			{format.Number{Before: "é_%'!@x ", After: "/é?", Base: 10}, []string{"é_%'!@x 12/é?", "é_%'!@x 99", "é_%'!@x /é?", "éab'!@x 98/é?"}, 12},
			{format.Number{Before: "x", Width: 2, Base: 16, Upper: true}, []string{"x9F", "xFF", "x10A", "xFG0"}, 0x10a},
		} {
			for _, columnType := range []string{"VARCHAR(40) PRIMARY KEY", "CHAR(40)"} {
				name := fmt.Sprintf("t%d_of_%c", i, columnType[0]+'a'-'A')
				f.exec("CREATE TABLE " + name + " (code " + columnType + ")")
				for _, key := range c.keys {
					require.NoError(f, f.db.Exec("INSERT INTO "+name+" VALUES (?)", key).Error)
				}
				for _, depth := range []Depth{Sample, Full} {
					require.Equal(f, c.expected, f.findMaxKey(name, newCodeColumn(f, &c.number, 60000), depth), "%s %v", columnType, c.keys)
				}
			}
		}
	})
}

func TestMaxKeyInColumnsOfDifferentTypes(t *testing.T) {
	runOnKinds(t, testenv.All, func(f *fixture) {
		for i, columnType := range []string{"SMALLINT PRIMARY KEY", "BIGINT", "DECIMAL(12,2)", "VARCHAR(10)"} {
			f.exec(fmt.Sprintf("CREATE TABLE things_%d (code %s)", i, columnType))
			f.exec(fmt.Sprintf("INSERT INTO things_%d VALUES ('%d')", i, 100+i))
			require.EqualValues(f, 100+i, f.findMaxKey("things", newCodeColumn(f, nil, 1<<53), Sample), columnType)
		}
		f.exec("CREATE TABLE things_9 (code DATE)")
		require.EqualValues(f, 101, f.findMaxKey("things", newCodeColumn(f, nil, 101), Full))
	})
}

func TestScanFindsWhatASampleMisses(t *testing.T) {
	runOnKinds(t, []testenv.Kind{testenv.SQLite}, func(f *fixture) {
		f.exec("CREATE TABLE things (code TEXT PRIMARY KEY)")
		f.exec("WITH RECURSIVE n(i) AS (SELECT 80000 UNION ALL SELECT i + 1 FROM n WHERE i < 100000) INSERT INTO things SELECT i FROM n")
		require.EqualValues(f, 99999, f.findMaxKey("things", newCodeColumn(f, nil, 1<<53), Sample))
		require.EqualValues(f, 100000, f.findMaxKey("things", newCodeColumn(f, nil, 1<<53), Full))
	})
}

func TestSiblingsInOtherSchemas(t *testing.T) {
	runOnKinds(t, []testenv.Kind{testenv.MySQL, testenv.Postgres}, func(f *fixture) {
		for i, name := range []string{"part_0", "part_1", "partner"} {
			f.exec("CREATE SCHEMA " + name)
			f.Cleanup(func() { f.db.Exec("DROP SCHEMA " + name) })
			f.exec("CREATE TABLE " + name + ".things (code INT PRIMARY KEY)")
			f.exec(fmt.Sprintf("INSERT INTO %s.things VALUES (%d)", name, i+10))
		}
		require.EqualValues(f, 11, f.findMaxKey("part_0.things", newCodeColumn(f, nil, 1000), Sample))
	})
}
