// Package routing sends the statements of a model with ShardTableName to the tables of their rows.
// It parses no SQL and merges no results.
package routing

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/field"
	"github.com/gorm-idgen/idgen/internal/statement"
	"github.com/gorm-idgen/idgen/strategies"
)

// ErrMissingShardKey is idgen.ErrMissingShardKey.
var ErrMissingShardKey = errors.New("missing shard key")

// Tabler is idgen.ShardTabler.
type Tabler interface{ ShardTableName() string }

// Router finds the tables of one model's rows.
type Router struct {
	Model *schema.Schema
	// samples has the name of one existing shard table for each catalog.ID of the model's own table.
	samples sync.Map
}

// New returns nil if the model has no ShardTableName.
func New(model *schema.Schema) *Router {
	if !reflect.PointerTo(model.ModelType).Implements(reflect.TypeFor[Tabler]()) {
		return nil
	}
	return &Router{Model: model}
}

// Group is the indexes of the rows of one table.
type Group struct {
	Table   string
	Indexes []int
}

// GroupRows returns the groups in the order of their tables' names, so that all statements lock in one order.
func (r *Router) GroupRows(ctx context.Context, rows []statement.Row) (groups []Group, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: ShardTableName panicked: %v (it may depend on the primary key alone)", strategies.ErrMisconfigured, cause)
		}
	}()
	keyOnly, groupIndexes := reflect.New(r.Model.ModelType), map[string]int{}
	for i, row := range rows {
		table, err := r.findTable(ctx, row, keyOnly)
		if err != nil {
			return nil, err
		}
		index, exists := groupIndexes[table]
		if !exists {
			if !catalog.IsShardOf(table, r.Model.Table) {
				return nil, fmt.Errorf("%w: ShardTableName gives %q, which a new counter would not find (use %s with a number or a date at the end)", strategies.ErrMisconfigured, table, r.Model.Table)
			}
			index = len(groups)
			groupIndexes[table] = index
			groups = append(groups, Group{Table: table})
		}
		groups[index].Indexes = append(groups[index].Indexes, i)
	}
	slices.SortFunc(groups, func(a, b Group) int { return strings.Compare(a.Table, b.Table) })
	return groups, nil
}

// findTable overwrites the struct that keyOnly points to.
func (r *Router) findTable(ctx context.Context, row statement.Row, keyOnly reflect.Value) (string, error) {
	if !row.HasPrimaryKey(ctx, r.Model) {
		return "", r.newMissingKeyError("a row has no primary key")
	}
	keyOnly.Elem().SetZero()
	for _, f := range r.Model.PrimaryFields {
		switch value := row.Get(ctx, f); {
		case !value.IsValid():
		case value.Type() == f.FieldType:
			f.ReflectValueOf(ctx, keyOnly.Elem()).Set(value)
		default:
			normalized, err := field.NormalizeInput(f, value.Interface()) // GORM would read "017" as octal
			if err != nil || f.Set(ctx, keyOnly.Elem(), normalized) != nil {
				return "", r.newMissingKeyError(fmt.Sprintf("%#v is no value of %s", value.Interface(), f.Name))
			}
		}
	}
	tabler, _ := reflect.TypeAssert[Tabler](keyOnly)
	table := tabler.ShardTableName()
	if row.Value().Type() != r.Model.ModelType {
		return table, nil
	}
	keyOnly.Elem().Set(row.Value())
	if other := tabler.ShardTableName(); other != table {
		return "", fmt.Errorf("%w: ShardTableName gives %q for a row, but %q for its primary key alone (let it depend on nothing else; shard= puts a field into the key)", strategies.ErrMisconfigured, other, table)
	}
	return table, nil
}

func (r *Router) newMissingKeyError(cause string) error {
	return fmt.Errorf("%w: %s has ShardTableName, and %s (pass a value that has its primary key, or name a Table)", ErrMissingShardKey, r.Model.Name, cause)
}

// FindSampleTable returns a shard table whose columns stand for those of all, before the rows have keys.
// The model's own table may be missing, or be an old one with other columns.
func (r *Router) FindSampleTable(db *gorm.DB) (string, error) {
	id := catalog.IDOf(db)
	if cached, isCached := r.samples.Load(id); isCached {
		return cached.(string), nil
	}
	table, sample := catalog.Of(db, r.Model, new(catalog.Known)), r.Model.Table
	if db.DryRun || table.Dialect == nil || len(r.Model.PrimaryFields) == 0 {
		return sample, nil
	}
	_, err := table.Try(func() error {
		siblings, err := table.Unwrapped().ListSiblings(table.Name().TrimSuffix(), r.Model.PrimaryFields[0])
		for _, sibling := range siblings {
			name := sibling.Name.Table
			if table.Name().Schema != "" {
				name = sibling.Name.Schema + "." + name
			}
			if catalog.IsShardOf(name, r.Model.Table) && !sibling.IsDenied() && (sample == r.Model.Table || name < sample) {
				sample = name
				r.samples.Store(id, name)
			}
		}
		return err
	})
	return sample, err
}

// ForgetSampleTables follows a failed INSERT, since a sample table may have been dropped.
func (r *Router) ForgetSampleTables() { r.samples.Clear() }
