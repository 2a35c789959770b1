package binder

// The codes that only [CheckContracts] gives. docs/contracts.md explains each one.
const (
	// CodeFieldMissing: a reader needs a field that a writer never writes.
	CodeFieldMissing Code = "field-missing"
	// CodeFieldType: a writer writes a type that a reader cannot decode.
	CodeFieldType Code = "field-type"
	// CodeEncodingDiffers: a writer and a reader have different codecs.
	CodeEncodingDiffers Code = "encoding-differs"
	// CodeFieldDropped: a field is no longer written, and no plan of a reader is given.
	CodeFieldDropped Code = "field-dropped"
	// CodeHandlerRemoved: a handler is gone, and its messages may still be sent.
	CodeHandlerRemoved Code = "handler-removed"
	// CodeFieldOptional: a reader needs a field for which a writer may have no value.
	CodeFieldOptional Code = "field-optional"
	// CodeFieldNarrower: a reader's type cannot hold every value of a writer's.
	CodeFieldNarrower Code = "field-narrower"
	// CodeConsumerAbandoned: a renamed or removed subscription leaves its consumer behind.
	CodeConsumerAbandoned Code = "consumer-abandoned"
	// CodeContractUnchecked: a payload could not be checked, since its schema is not known.
	CodeContractUnchecked Code = "contract-unchecked"
)

// contractWarnings are those of the codes that can be given to a warning.
var contractWarnings = []Code{
	CodeFieldType, CodeEncodingDiffers, CodeFieldDropped, CodeHandlerRemoved,
	CodeFieldOptional, CodeFieldNarrower, CodeConsumerAbandoned, CodeContractUnchecked,
}
