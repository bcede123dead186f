package catalog

import (
	"maps"
	"slices"
	"strings"

	"gorm.io/gorm/clause"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/format"
)

// Sibling is one of the tables whose names differ only by a number or a date at the end.
type Sibling struct {
	Name    Name
	Quoted  clause.Table
	Columns map[*schema.Field]Column
	// ID and ParentID link a partition to its parent. They are empty except on PostgreSQL.
	ID, ParentID string
}

// IsDenied reports whether the account lacks the right to select one of the Columns.
func (s Sibling) IsDenied() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(s.Columns)), func(c Column) bool { return c.IsDenied })
}

// ListSiblings returns the tables with a base name that have the columns of all fields.
func (c Conn) ListSiblings(baseName Name, fields ...*schema.Field) ([]Sibling, error) {
	inSchema := c.SQL.SchemasLike
	if baseName.Schema == "" || inSchema == "" {
		inSchema, baseName.Schema = c.SQL.CurrentSchema, ""
	}
	columnNames := make([]string, len(fields))
	for i, f := range fields {
		columnNames[i] = f.DBName
	}
	records, err := c.records(c.SQL.Search, Args{
		"inSchema": Bind(inSchema, Args{"schemas": format.EscapeLike(strings.TrimPrefix(baseName.Schema, AnySchema)) + "%"}),
		"tables":   format.EscapeLike(baseName.Table) + "%",
		"names":    columnNames,
	})
	var siblings []Sibling
	indexes := map[Name]int{}
	for _, r := range records {
		name := Name{r["table_schema"], r["table_name"]}
		fieldIndex := slices.IndexFunc(columnNames, func(column string) bool { return strings.EqualFold(column, r["field"]) })
		if !name.hasBaseName(baseName) || fieldIndex < 0 {
			continue
		}
		if _, isListed := indexes[name]; !isListed {
			indexes[name] = len(siblings)
			quoted := clause.Table{Name: c.Dialect.Quote(name.Schema) + "." + c.Dialect.Quote(name.Table), Raw: true}
			siblings = append(siblings, Sibling{name, quoted, map[*schema.Field]Column{}, r["table_id"], r["parent_id"]})
		}
		siblings[indexes[name]].Columns[fields[fieldIndex]] = c.column(r)
	}
	return slices.DeleteFunc(siblings, func(s Sibling) bool { return len(s.Columns) < len(fields) }), err
}

// AsSibling describes the statement's own table, which may be a temporary one that no catalog lists.
func (t *Table) AsSibling(fields ...*schema.Field) Sibling {
	own := Sibling{Name: t.Name(), Quoted: target(t.stmt), Columns: map[*schema.Field]Column{}}
	for _, f := range fields {
		own.Columns[f] = t.FindCachedColumn(f)
	}
	return own
}

// ReadColumn returns the column that stores a field. If the table exists only as a sharding plugin's
// name for its siblings, that is theirs, provided that they all have one type.
func (t *Table) ReadColumn(f *schema.Field) (Column, error) {
	column := t.FindCachedColumn(f)
	if column.declared != "" || !t.SQL.EnforcesTypes || !t.Rewritten() {
		return column, nil
	}
	var shards []Sibling
	_, err := t.Try(func() (err error) {
		shards, err = t.Unwrapped().ListSiblings(t.Name().TrimSuffix(), f)
		return err
	})
	if len(shards) == 0 || slices.ContainsFunc(shards, func(s Sibling) bool { return s.Columns[f].declared != shards[0].Columns[f].declared }) {
		return column, err
	}
	return shards[0].Columns[f], err
}

// IsInMemory reports whether the database has no file, so that a new connection does not see it.
func (c Conn) IsInMemory() (bool, error) { return c.readFlag(c.SQL.InMemory) }

// HoldsExclusiveLock reports whether the connection's transaction keeps others from reading some table.
func (c Conn) HoldsExclusiveLock() (bool, error) { return c.readFlag(c.SQL.HoldsExclusiveLock) }

func (c Conn) readFlag(query string) (bool, error) {
	if query == "" {
		return false, nil
	}
	records, err := c.records(query, nil)
	return len(records) > 0 && records[0]["flag"] == "1", err
}
