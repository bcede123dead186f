package maxkey

import (
	"slices"

	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/catalog"
)

// A counter whose scope includes the schema has rows only in the tables of that schema.

// listTables returns the tables that can have rows of keys.
func (s *source) listTables(conn catalog.Conn, keys []Key) (Tables, error) {
	if !s.column.Scope.HasSchema {
		return ListTables(conn, s.column, s.baseName)
	}
	var all []catalog.Sibling
	isListed := map[string]bool{}
	for _, key := range keys {
		schemaName, _ := s.column.Scope.Split(key.Scope)
		if isListed[schemaName] {
			continue
		}
		isListed[schemaName] = true
		siblings, err := listInSchema(conn, catalog.Name{Schema: schemaName, Table: s.baseName.Table}, s.column.listFields())
		if err != nil {
			return Tables{}, err
		}
		all = append(all, siblings...)
	}
	return newTables(conn, s.column, all), nil
}

func listOwnSchemaTables(t *catalog.Table, column *Column, includesSiblings bool, extraFields []*schema.Field) (Tables, error) {
	schemaName, err := t.ReadSchemaName()
	var siblings []catalog.Sibling
	if err == nil && includesSiblings {
		siblings, err = listInSchema(t.Unwrapped(), catalog.Name{Schema: schemaName, Table: t.Name().TrimSuffix().Table}, column.listFields(extraFields...))
	}
	if len(siblings) == 0 {
		siblings = append(siblings, t.AsSibling(column.listFields()...))
		siblings[0].Name.Schema = schemaName
	}
	return newTables(t.Unwrapped(), column, siblings), err
}

func listInSchema(conn catalog.Conn, baseName catalog.Name, fields []*schema.Field) ([]catalog.Sibling, error) {
	siblings, err := conn.ListSiblings(baseName, fields...)
	return slices.DeleteFunc(siblings, func(s catalog.Sibling) bool { return s.Name.Schema != baseName.Schema }), err
}
