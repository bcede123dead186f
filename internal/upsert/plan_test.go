package upsert

import (
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/field"
	"github.com/gorm-idgen/idgen/internal/statement"
)

func newKey(column string, generated ...bool) Key {
	f := &field.Field{Schema: &schema.Field{Name: column, DBName: column, AutoIncrement: column == "id"}}
	return Key{Key: statement.Key{Field: f, Generated: generated}}
}

func TestBuildPlan(t *testing.T) {
	type (
		checks  = []CollisionCheck
		indexes = []catalog.Index
	)
	var (
		unique = indexes{
			{Name: "PRIMARY", Columns: []string{"id"}},
			{Name: "by_email", Columns: []string{"email"}},
			{Name: "by_number", Columns: []string{"tenant", "number"}},
		}
		emailTarget = indexes{{Columns: []string{"email"}}}
		bothRows    = []int{0, 1}

		postgres = Features{IsKnownDialect: true, HasListedIndexes: true, CanReturnKeys: true, CountsInserts: true, InTransaction: true}
		mysql    = Features{IsKnownDialect: true, HasListedIndexes: true, AnyIndexConflicts: true, CanCheckInUpdate: true, IsInsertIDUnused: true}

		email        = []clause.Column{{Name: "email"}}
		doNothing    = Conflict{HasClause: true, OnConflict: clause.OnConflict{DoNothing: true}}
		updateAll    = Conflict{HasClause: true, OnConflict: clause.OnConflict{UpdateAll: true}}
		onEmail      = Conflict{HasClause: true, OnConflict: clause.OnConflict{UpdateAll: true, Columns: email}}
		onConstraint = Conflict{HasClause: true, OnConflict: clause.OnConflict{UpdateAll: true, OnConstraint: `"by_email"`}}
		conditional  = Conflict{HasClause: true, OnConflict: clause.OnConflict{UpdateAll: true, Columns: email, Where: clause.Where{Exprs: []clause.Expression{gorm.Expr("true")}}}}

		id       = newKey("id", true, true)
		presetID = newKey("id", false, true)
		number   = newKey("number", true, true)
	)
	for _, test := range []struct {
		name     string
		conflict Conflict
		keys     []Key
		features Features
		modify   func(*Features)
		expected Plan
	}{
		{
			name: "new rows with the primary key as target", conflict: updateAll, keys: []Key{id}, features: postgres,
			expected: Plan{IsPlainInsert: true},
		},
		{
			name: "preset primary key", conflict: updateAll, keys: []Key{presetID}, features: postgres,
			expected: Plan{Arbiters: indexes{{Columns: []string{"id"}}}, HasTarget: true, CollisionChecks: checks{CheckByKeyLookup}},
		},
		{
			name: "derived primary key", conflict: updateAll, keys: []Key{{Key: id.Key, IsDerived: true}}, features: postgres,
			expected: Plan{Arbiters: indexes{{Columns: []string{"id"}}}, HasTarget: true, UncertainRows: bothRows, ReturnsKeys: true, CollisionChecks: checks{NoCheck}},
		},
		{
			name: "target columns", conflict: onEmail, keys: []Key{id}, features: postgres,
			expected: Plan{Arbiters: emailTarget, HasTarget: true, UncertainRows: bothRows, ReturnsKeys: true, CollisionChecks: checks{NoCheck}},
		},
		{
			name: "target constraint", conflict: onConstraint, keys: []Key{id}, features: postgres,
			expected: Plan{Arbiters: unique[1:2], HasTarget: true, UncertainRows: bothRows, ReturnsKeys: true, CollisionChecks: checks{NoCheck}},
		},
		{
			name: "conditional update", conflict: conditional, keys: []Key{id}, features: postgres,
			expected: Plan{Arbiters: emailTarget, HasTarget: true, UncertainRows: bothRows, CollisionChecks: checks{CheckByKeyLookup}},
		},
		{
			name: "DO NOTHING in a transaction", conflict: doNothing, keys: []Key{id}, features: postgres,
			expected: Plan{Arbiters: unique, UncertainRows: bothRows, CountsInserts: true, CollisionChecks: checks{CheckRowCount}},
		},
		{
			name: "DO NOTHING outside a transaction", conflict: doNothing, keys: []Key{id}, features: postgres,
			modify:   func(f *Features) { f.InTransaction = false },
			expected: Plan{Arbiters: unique, UncertainRows: bothRows, CountsInserts: true, CollisionChecks: checks{CheckByKeyLookup}},
		},
		{
			name: "DO NOTHING with RETURNING", conflict: doNothing, keys: []Key{id}, features: postgres,
			modify:   func(f *Features) { f.HasReturning = true },
			expected: Plan{Arbiters: unique, UncertainRows: bothRows, CollisionChecks: checks{CheckByKeyLookup}},
		},
		{
			name: "random, repeating and unindexed keys", conflict: doNothing, features: postgres,
			keys:     []Key{{Key: id.Key, IsRandom: true}, {Key: number.Key, IsRepeating: true}, newKey("code", true, true)},
			expected: Plan{Arbiters: unique, UncertainRows: bothRows, CountsInserts: true, CollisionChecks: checks{NoCheck, CheckByIndexLookup, NoCheck}},
		},
		{
			name: "MySQL ignores the target", conflict: onEmail, keys: []Key{id, number}, features: mysql,
			expected: Plan{Arbiters: unique, UncertainRows: bothRows, SignalsConflict: true, CollisionChecks: checks{CheckInUpdate, CheckInUpdate}},
		},
		{
			name: "MySQL with a preset primary key", conflict: updateAll, keys: []Key{presetID, number}, features: mysql,
			expected: Plan{Arbiters: unique, UncertainRows: bothRows, SignalsConflict: true, CollisionChecks: checks{CheckInUpdate, CheckByKeyLookup}},
		},
		{
			name: "MySQL with too many parameters to list the keys", conflict: updateAll, keys: []Key{presetID}, features: mysql,
			modify:   func(f *Features) { f.ColumnCount = maxParameters },
			expected: Plan{Arbiters: unique, UncertainRows: []int{1}, SignalsConflict: true, CollisionChecks: checks{CheckByKeyLookup}},
		},
		{
			name: "MySQL with the insert ID in use", conflict: doNothing, keys: []Key{id}, features: mysql,
			modify:   func(f *Features) { f.IsInsertIDUnused = false },
			expected: Plan{Arbiters: unique, UncertainRows: bothRows, CollisionChecks: checks{CheckInUpdate}},
		},
		{
			name: "MySQL with the model's indexes", conflict: onEmail, keys: []Key{id}, features: mysql,
			modify:   func(f *Features) { f.HasListedIndexes = false },
			expected: Plan{Arbiters: append(unique, emailTarget...), UncertainRows: bothRows, CollisionChecks: checks{CheckByKeyLookup}},
		},
		{
			name: "MariaDB with RETURNING", conflict: updateAll, keys: []Key{number}, features: mysql,
			modify:   func(f *Features) { f.CanReturnKeys = true },
			expected: Plan{Arbiters: unique, UncertainRows: bothRows, ReturnsKeys: true, CollisionChecks: checks{CheckInUpdate}},
		},
		{
			name: "INSERT IGNORE", conflict: Conflict{IsOpaque: true}, keys: []Key{id}, features: mysql,
			expected: Plan{Arbiters: unique, UncertainRows: bothRows, CollisionChecks: checks{CheckByKeyLookup}},
		},
		{name: "unknown dialect with new rows", conflict: updateAll, keys: []Key{id}, expected: Plan{IsPlainInsert: true}},
		{name: "unknown dialect with an auto-increment key", conflict: onEmail, keys: []Key{id}, expected: Plan{DroppedField: "id"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			features := test.features
			features.PrimaryKey = []string{"id"}
			features.RowCount = 2
			if test.modify != nil {
				test.modify(&features)
			}
			require.Equal(t, test.expected, BuildPlan(test.conflict, unique, test.keys, features))
		})
	}
}
