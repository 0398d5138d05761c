from edgeplant.tuning.budget import Budget


def test_epochs_fit_the_budget_and_learn_from_real_trainings():
    budget = Budget(1200)
    budget.fit_to([1, 5, 10, 50, 200], most_epochs=30)
    assert [budget.epochs_for(cost, 30) for cost in (1, 5, 10)] == [30, 20, 10]
    assert (budget.affords(10), budget.affords(50)) == (True, False)
    budget.note_training(estimated_s=50, real_s=100)
    assert budget.epochs_for(5, 30) == 10
    budget.started -= 1150
    assert [budget.epochs_for(cost, 30) for cost in (2, 5)] == [11, 0]
    assert budget.epochs_for(2, 30, exactly=True) == 0


def test_a_slow_dataset_gets_fewer_and_shorter_trainings():
    budget = Budget(1200)
    budget.fit_to([150, 600, 2400], most_epochs=30)
    assert (budget.affords(150), budget.affords(600), budget.epochs_for(150, 30)) == (True, False, 2)
