package backend

import (
	"context"
	"errors"

	"github.com/gorm-idgen/idgen/strategies"
)

// Check is the Source.Check of a source that has a Probe.
func (b *Backend) Check(ctx context.Context, req strategies.Request) error {
	_, err := b.Probe(ctx, req)
	return err
}

// IsScanRequired reports whether err asks for a scan, which is no failure of the store.
func IsScanRequired(err error) bool {
	_, isScanRequired := errors.AsType[strategies.ScanRequiredError](err)
	return isScanRequired
}

// AddReport returns block with the jump and the warning of another attempt added to its own.
func AddReport(block, other strategies.Block) strategies.Block {
	block.Jumped = block.Jumped || other.Jumped
	block.Warning = errors.Join(block.Warning, other.Warning)
	return block
}
