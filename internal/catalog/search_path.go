package catalog

// Resolution is the table that a name without a schema has on one connection.
type Resolution struct {
	TableID string // empty if there is no such table
	// IsPathSet says that the session or its transaction has changed search_path.
	IsPathSet bool
	// IsAmbiguous says that the account may insert into tables of this name in several schemas.
	IsAmbiguous bool
}

// ReadID returns Resolution.TableID, with a cheaper query than that of Resolve.
func (t *Table) ReadID() (string, error) {
	resolution, err := t.readResolution(t.SQL.TableID)
	return resolution.TableID, err
}

// Resolve returns the zero value for a name that has a schema, and on a database without a search path.
func (t *Table) Resolve() (Resolution, error) {
	if t.SQL.Resolve == "" || t.Name().Schema != "" {
		return Resolution{}, nil
	}
	return t.readResolution(t.SQL.Resolve)
}

func (t *Table) readResolution(query string) (Resolution, error) {
	records, err := t.Unwrapped().records(query, Args{"quoted": t.quoted(), "name": t.Name().Table})
	if len(records) == 0 {
		return Resolution{}, err
	}
	return Resolution{records[0]["table_id"], records[0]["is_path_set"] == "1", records[0]["is_ambiguous"] == "1"}, err
}

// ReadSchemaName returns the schema of the table, which on MySQL is its database. A dry run does not read.
func (t *Table) ReadSchemaName() (string, error) {
	if t.SQL.SchemaName == "" || t.db.DryRun {
		return t.Name().Schema, nil
	}
	records, err := t.Unwrapped().records(t.SQL.SchemaName, Args{"quoted": t.quoted(), "schema": t.Name().Schema})
	if len(records) == 0 {
		return "", err
	}
	return records[0]["schema_name"], err
}
