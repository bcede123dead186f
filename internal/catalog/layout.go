package catalog

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"sync"

	"gorm.io/gorm/schema"
)

// Layout is the columns and indexes of a table.
type Layout struct {
	Indexes []Index
	Unique  []Index // those of Indexes that are
	// Listed says that the indexes are the database's own list. Otherwise they are the model's,
	// which seldom declares them all.
	Listed bool

	columns []Column
}

// Index is one index of a table. An expression is a column without a name.
type Index struct {
	Name            string
	Columns         []string
	Unique, Partial bool
}

// Position returns where a field stands in the index, or -1. Only PostgreSQL minds the case of a
// column's name, and there two names seldom differ by case alone.
func (x Index) Position(f *schema.Field) int {
	return slices.IndexFunc(x.Columns, func(name string) bool { return strings.EqualFold(name, f.DBName) })
}

// Column returns a field's column. If the database did not tell, it has only a name.
func (l *Layout) Column(f *schema.Field) Column {
	column := Column{Name: f.DBName}
	if i := slices.IndexFunc(l.columns, func(c Column) bool { return strings.EqualFold(c.Name, f.DBName) }); i >= 0 {
		column = l.columns[i]
	}
	column.LeadsIndex = slices.ContainsFunc(l.Indexes, func(x Index) bool { return !x.Partial && x.Position(f) == 0 })
	return column
}

// IsUniqueByItself reports whether one of indexes forbids two rows to have one value of a field.
func IsUniqueByItself(f *schema.Field, indexes []Index) bool {
	return slices.ContainsFunc(indexes, func(x Index) bool {
		return x.Unique && !x.Partial && len(x.Columns) == 1 && x.Position(f) == 0
	})
}

// Layout returns the table's layout, and asks the database the first time.
func (t *Table) Layout() (*Layout, error) {
	if known := t.known.layout.Load(); known != nil {
		return known, nil
	}
	return t.ReadLayout()
}

// FindCachedColumn returns a field's column without I/O. It has only a name if the layout is not known.
func (t *Table) FindCachedColumn(f *schema.Field) Column {
	return cmp.Or(t.known.layout.Load(), &Layout{}).Column(f)
}

// ReadLayout asks the database again.
func (t *Table) ReadLayout() (*Layout, error) {
	layout := &Layout{}
	if t.Dialect != nil {
		if _, err := t.Try(func() error { return t.describe(layout) }); err != nil {
			return nil, err
		}
	}
	if layout.Listed = len(layout.Indexes) > 0; !layout.Listed {
		layout.Indexes = DeclaredIndexes(t.model, t.db.NamingStrategy)
	}
	layout.Unique = slices.DeleteFunc(slices.Clone(layout.Indexes), func(x Index) bool { return !x.Unique })
	t.known.layout.Store(layout)
	return layout, nil
}

func (t *Table) describe(layout *Layout) error {
	args := Args{"table": target(t.stmt), "quoted": t.quoted(), "name": t.Name().Table}
	columns, err := t.records(t.SQL.Columns, args)
	if err != nil {
		return err
	}
	for _, r := range columns {
		layout.columns = append(layout.columns, t.column(r))
	}
	parts, err := t.records(t.SQL.Indexes, args)
	if err != nil {
		return err
	}
	for i, r := range parts {
		if i == 0 || r["key_name"] != parts[i-1]["key_name"] {
			layout.Indexes = append(layout.Indexes, Index{Name: r["key_name"], Unique: r["non_unique"] == "0", Partial: r["partial"] == "1"})
		}
		last := &layout.Indexes[len(layout.Indexes)-1]
		last.Columns = append(last.Columns, r["column_name"])
	}
	return nil
}

// DeclaredIndexes returns the indexes in a model's tags.
func DeclaredIndexes(model *schema.Schema, namer schema.Namer) (indexes []Index) {
	if columns := model.PrimaryFieldDBNames; len(columns) > 0 {
		indexes = append(indexes, Index{Columns: columns, Unique: true})
	}
	// On a schema of our own, because ParseIndexes writes to it.
	private, err := schema.Parse(reflect.New(model.ModelType).Interface(), new(sync.Map), namer)
	if err != nil {
		return indexes
	}
	for _, f := range private.Fields {
		if f.Unique {
			indexes = append(indexes, Index{Columns: []string{f.DBName}, Unique: true})
		}
	}
	for _, declared := range private.ParseIndexes() {
		found := Index{Name: declared.Name, Unique: declared.Class == "UNIQUE", Partial: declared.Where != ""}
		for _, part := range declared.Fields {
			found.Columns = append(found.Columns, part.DBName)
		}
		indexes = append(indexes, found)
	}
	return indexes
}
