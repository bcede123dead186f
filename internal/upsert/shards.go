package upsert

import (
	"slices"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/statement"
)

// FindCrossShardIndex returns a unique index on which a row with a new primary key can conflict with a
// row in another shard table, or nil. Empty gapless and manual keys count as new.
func FindCrossShardIndex(b *statement.Batch, t *catalog.Table) (*catalog.Index, error) {
	u, err := newLookup(b, t)
	if err != nil {
		return nil, err
	}
	for row := range b.Rows {
		newKeys := slices.DeleteFunc(slices.Clone(b.Keys), func(key statement.Key) bool { return !key.Generated[row] && !statement.IsEmpty(b.Value(row, key)) })
		if !slices.ContainsFunc(newKeys, func(key statement.Key) bool { return key.Schema.PrimaryKey }) {
			continue
		}
		for _, index := range u.plan.Arbiters {
			staysInTable := func(key statement.Key) bool {
				hasKey := index.Position(key.Schema) >= 0 && (key.Schema.PrimaryKey || !key.Derived)
				return hasKey || key.Schema.PrimaryKey && key.Input != nil && index.Position(key.Input) >= 0
			}
			if !slices.ContainsFunc(newKeys, staysInTable) {
				return &index, nil
			}
		}
	}
	return nil, nil
}
