package strategies

import "errors"

// These are the errors of package idgen, which describes them. A store wraps ErrExhausted when its
// range has ended, and ErrMisconfigured when a retry is useless. Any error from a store but
// ErrExhausted also becomes ErrUnavailable.
var (
	ErrInvalidTag    = errors.New("invalid tag")
	ErrUnavailable   = errors.New("store unavailable")
	ErrMisconfigured = errors.New("misconfigured")
	ErrExhausted     = errors.New("keys exhausted")
	ErrClosed        = errors.New("plugin closed")
)

// TagError reads like Err, and also matches ErrInvalidTag.
type TagError struct{ Err error }

func (e TagError) Error() string   { return e.Err.Error() }
func (e TagError) Unwrap() []error { return []error{ErrInvalidTag, e.Err} }
