package idgen

import (
	"context"
	"fmt"

	"github.com/gorm-idgen/idgen/internal/allocator"
	"github.com/gorm-idgen/idgen/strategies"
)

// Sequence gives integer keys without a model. It is safe for concurrent use.
type Sequence struct {
	keys *allocator.Allocator
}

// Sequence returns the keys that a tag such as "redis,prefix=order" describes. They never collide
// with those of fields that have the same tag. It does no I/O and needs no db.Use. The options
// shard and format, and the strategies without a store, need a field and are ErrInvalidTag here.
func (p *Plugin) Sequence(tag string) (*Sequence, error) {
	if err := p.usable(); err != nil {
		return nil, err
	}
	keys, err := p.bindSequence(tag)
	if err != nil {
		return nil, fmt.Errorf("idgen: Sequence(%q): %w", tag, strategies.TagError{Err: err})
	}
	return &Sequence{keys}, nil
}

// Next returns one key. If it has to wait for the store, it waits no longer than ctx allows, or
// for Config.Timeout if ctx has no deadline.
func (s *Sequence) Next(ctx context.Context) (int64, error) {
	if key, ok := s.keys.TakeCached(); ok {
		return key, nil
	}
	var key [1]int64
	err := s.NextN(ctx, key[:])
	return key[0], err
}

// NextN fills dst with keys, at about the cost of one call of Next. After an error dst is unchanged.
func (s *Sequence) NextN(ctx context.Context, dst []int64) error {
	if err := s.keys.Fill(ctx, dst); err != nil {
		return fmt.Errorf("idgen: %w", err)
	}
	return nil
}
