package idgen

// ShardTabler is a model whose rows are in several tables. Creates, and statements on a value that has
// its primary key, go to the table of each row. Any other statement must name a Table, or it fails with
// ErrMissingShardKey.
type ShardTabler interface {
	// ShardTableName returns the model's table with a number or a date at the end. It may depend on
	// the primary key alone.
	ShardTableName() string
}
