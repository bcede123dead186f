package catalog_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type thing struct {
	Code string `gorm:"primaryKey"`
}

type fixture struct {
	*testing.T
	kind testenv.Kind
	db   *gorm.DB
}

func runOnKinds(t *testing.T, kinds []testenv.Kind, test func(fixture)) {
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) { test(fixture{t, kind, testenv.NewDatabase(t, kind).Open(t)}) })
	}
}

func (f fixture) exec(statement string, args ...any) {
	f.Helper()
	require.NoError(f, f.db.Exec(statement, args...).Error)
}

func (f fixture) openTable(name string) *catalog.Table {
	db := f.db.Table(name)
	require.NoError(f, db.Statement.Parse(&thing{}))
	return catalog.Of(db, db.Statement.Schema, new(catalog.Known))
}

func TestNames(t *testing.T) {
	for text, baseName := range map[string]catalog.Name{
		"sales": {Table: "sales"}, "`sales_07`": {Table: "sales"}, "sales7": {Table: "sales"}, "item1": {Table: "item"},
		`"sales-2024-01-31"`: {Table: "sales"}, "sales_y2024m01 AS s": {Table: "sales"}, "s3_files": {Table: "s3_files"},
		`"shard_2"."Sales_2024q1"`: {Schema: "shard", Table: "Sales"}, "`2024`": {Table: "2024"},
	} {
		require.Equal(t, baseName, catalog.ParseName(text).TrimSuffix(), text)
	}
}

func TestLayout(t *testing.T) {
	runOnKinds(t, testenv.All, func(f fixture) {
		f.exec("CREATE TABLE things (a INT, b INT)")
		f.exec("CREATE UNIQUE INDEX pair ON things (b, a)")
		layout, err := f.openTable("things").Layout()
		require.NoError(f, err)
		require.True(f, layout.Listed)
		require.Equal(f, []catalog.Index{{Name: "pair", Columns: []string{"b", "a"}, Unique: true}}, layout.Indexes)
		require.True(f, layout.Column(&schema.Field{DBName: "a"}).Readable)

		layout, err = f.openTable("missing").Layout()
		require.NoError(f, err)
		declared := []catalog.Index{{Columns: []string{"code"}, Unique: true}}
		require.Equal(f, &catalog.Layout{Indexes: declared, Unique: declared}, layout, "the model's own")
	})
}
