"""Names and keywords that outside code relies on. Others may be added, but these must stay."""

import inspect
import operator
import pkgutil

import pytest

from test_reference import expanded

NAMES = {
    "briskfit": """BatchConfig BriskfitError DivergenceError Dual.variables History.plot Input Model
        Sequential Trainer curve_fit devices fit_many grad jacobian jit load metrics
        models.{Sequential,Model,load_model} utils.{to_categorical,pad_sequences,set_random_seed}
        ops.{conv,max_pool,avg_pool,scan,stop_gradient} regularizers.{L1,L2,L1L2}""",
    "briskfit.Sequential": """activations add backward build compile count_params evaluate export
        fit get_layer get_weights gradients layers predict save set_weights summary
        train_on_batch""",
    "briskfit.Trainer": "step stochastic_step fit shake predict params save load",
    "briskfit.layers": """Dense Activation Flatten Reshape Rescaling Normalization.adapt Dropout
        {Batch,Layer,Group}Normalization Conv{1,2,3}D {Depthwise,Separable}Conv{1,2}D MaxPool2D
        {,Global}{Max,Average}Pooling{1,2,3}D {ZeroPadding,UpSampling}{1,2,3}D Embedding SimpleRNN
        GRU LSTM Bidirectional Conv{1,2}DTranspose RepeatVector TimeDistributed Masking
        SpatialDropout{1,2}D GaussianNoise ReLU LeakyReLU Softmax Add Multiply Concatenate Input
        Residual Lambda Layer.{build,add_weight,call,backward}""",
    "briskfit.activations": """linear relu leaky_relu elu gelu silu softplus sigmoid tanh softmax
        {gaussian,elliott,linear_piece}{,_symmetric} sin cos""",
    "briskfit.losses": """mse mae huber poisson quantile mean_squared_error Huber Poisson
        {binary,categorical,sparse_categorical}_crossentropy Mean{Squared,Absolute}Error
        {Binary,Categorical,SparseCategorical}Crossentropy""",
    "briskfit.optimizers": "SGD Adam AdamW RMSprop Adagrad RProp Quickprop schedules",
    "briskfit.callbacks": """Callback EarlyStopping ModelCheckpoint ReduceLROnPlateau
        LearningRateScheduler CSVLogger""",
    "briskfit.batching": """Batch{Config,Statistics}.{to,from}_dict Collator num_batches
        BatchSampler.{next_batch,reset,state_dict,load_state_dict} batch_size_for_memory
        BatchStatistics.{record,reset,total_batches,total_samples,padding_ratio,efficiency}
        BatchStatistics.{mean,min,max}_batch_size padded_length padding_overhead group_by_length
        memory_efficiency""",
    "briskfit.fann": "load read_train",
}

KEYWORDS = {
    "Model.compile": "optimizer loss metrics device threads",
    "Model.fit": "epochs batch_size validation_data validation_split validation_shuffle batching",
    "Model.evaluate": "verbose return_dict",
    "Layer.backward": "x output_gradient",
    "BatchConfig": """batch_size drop_last seed sampling padding collation max_length pad_multiple
        pad_value truncate""",
    "batching.BatchSampler": "n config labels weights lengths",
    "batching.num_batches": "n batch_size drop_last",
    "batching.batch_size_for_memory": "sample_bytes available_bytes safety",
    "batching.padded_length": "lengths multiple",
    "batching.padding_overhead": "lengths padded_length",
    "batching.group_by_length": "lengths groups",
    "batching.memory_efficiency": "mean_length max_length",
    "fit_many": "p0 args mask sigma absolute_sigma bounds loss nan_policy dtype device threads",
    "Trainer": """model params loss optimizer bounds project differentiation criticality extra seed
        verbose""",
    "Trainer.stochastic_step": "batch_size callback accept_on",
    "Trainer.fit": "max_steps",
    "Dual.variables": "values criticality",
    "jacobian": "mode",
}


@pytest.mark.parametrize("owner", NAMES)
def test_names_exist(owner):
    names = [name for pattern in NAMES[owner].split() for name in expanded(pattern)]
    operator.attrgetter(*names)(pkgutil.resolve_name(owner))


@pytest.mark.parametrize("name", KEYWORDS)
def test_keywords_are_taken(name):
    parameters = inspect.signature(pkgutil.resolve_name(f"briskfit:{name}")).parameters
    assert set(KEYWORDS[name].split()) - set(parameters) == set()
